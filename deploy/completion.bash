# shellcheck shell=bash
# Completion for headroom. The flags come from its help, so they are those of the installed version.
_headroom() {
  local word=${COMP_WORDS[COMP_CWORD]} choices
  if ((COMP_CWORD == 1)); then
    choices='serve check room reload restart --help --help-all --version'
  elif [[ $word != -* || " ${COMP_WORDS[*]:0:COMP_CWORD} " == *' -- '* ]]; then
    return
  else
    case ${COMP_WORDS[1]} in
      room) choices='--purge --last --json --watch --config --listen --state-dir' ;;
      reload | restart) choices='--config --listen --state-dir' ;;
      *) choices=$("$1" --help-all | sed -nE '/^Flags of room/q; s/^  --\[no-\]([a-z-]+).*/--\1 --no-\1/p; s/^  (--[a-z-]+).*/\1/p') ;;
    esac
  fi
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}
complete -o default -F _headroom headroom
