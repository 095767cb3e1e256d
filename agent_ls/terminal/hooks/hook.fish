# Offers an unknown command to the agent. `agent-ls hook uninstall` removes this block.
if status is-interactive
    if not functions -q __agent_ls_earlier; and functions -q fish_command_not_found
        functions -c fish_command_not_found __agent_ls_earlier
    end
    function fish_command_not_found
        functions -q __agent_ls_earlier; and __agent_ls_earlier $argv
        set -l line "$argv"
        set -l program (command -s agent-ls; or printf '%s\n' @PROGRAM@)
        # Only for what was typed: in a function or a sourced file, the trace is longer.
        status stack-trace | count | read -l depth
        if test $depth -le 2; and test -t 0; and test -t 2; and test -x "$program"
            set -l shown (string replace -ra '[[:cntrl:]]' '?' -- $line)
            if read -l -P "Send \"$shown\" to agent-ls? [y/N] " answer; and string match -qr '^[yY](es)?$' -- $answer
                printf '%s\n\n%s\n' '@PREFACE@' $line | $program run --posture plan -
            end
        end
        return 127
    end
end
