# Offers an unknown command to the agent. `agent-ls hook uninstall` removes this block.
if [[ -o interactive ]]; then
  if [[ -n ${functions[command_not_found_handler]-} && ${functions[command_not_found_handler]} != *__agent_ls_earlier* ]]; then
    functions[__agent_ls_earlier]=${functions[command_not_found_handler]}
  fi
  command_not_found_handler() {
    if (( ${+functions[__agent_ls_earlier]} )); then
      __agent_ls_earlier "$@" && return
    else
      printf 'zsh: command not found: %s\n' "$1" >&2
    fi
    emulate -L zsh
    local answer program line="${(j: :)@}"
    program=$(whence -p agent-ls) || program=@PROGRAM@
    # Only for what was typed: not in a function, a sourced file or a pipeline.
    if [[ ${#funcstack} -eq 1 && -t 0 && -t 1 && -t 2 && -x $program ]]; then
      printf 'Send "%s" to agent-ls? [y/N] ' "${line//[[:cntrl:]]/?}" >&2
      if builtin read -r answer && [[ $answer == [yY] || $answer == [yY]es ]]; then
        printf '%s\n\n%s\n' '@PREFACE@' "$line" | "$program" run --posture plan -
      fi
    fi
    return 127
  }
fi
