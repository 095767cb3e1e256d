# Offers an unknown command to the agent. `agent-ls hook uninstall` removes this block.
if [[ $- == *i* ]]; then
  __agent_ls_found=$(declare -f command_not_found_handle) || __agent_ls_found=
  if [[ -n $__agent_ls_found && $__agent_ls_found != *__agent_ls_earlier* ]]; then
    eval "__agent_ls_earlier${__agent_ls_found#command_not_found_handle}"
  fi
  unset __agent_ls_found
  command_not_found_handle() {
    local IFS=' ' answer program line
    line="$*"
    if declare -F __agent_ls_earlier >/dev/null; then
      __agent_ls_earlier "$@" && return
    else
      printf 'bash: %s: command not found\n' "$1" >&2
    fi
    program=$(type -P agent-ls) || program=@PROGRAM@
    # Only for what was typed: not in a function, a sourced file or a pipeline.
    if [[ ${#FUNCNAME[@]} -eq 1 && -t 0 && -t 1 && -t 2 && -x $program ]]; then
      printf 'Send "%s" to agent-ls? [y/N] ' "${line//[[:cntrl:]]/?}" >&2
      if builtin read -r answer && [[ $answer == [yY] || $answer == [yY]es ]]; then
        printf '%s\n\n%s\n' '@PREFACE@' "$line" | "$program" run --posture plan -
      fi
    fi
    return 127
  }
fi
