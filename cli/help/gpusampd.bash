# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
# Bash completion for gpusampd. It works with or without the bash-completion package.
#
# Commands and options are read from the program's own help, so they cannot fall out of date.

_gpusampd_offer() {
	mapfile -t COMPREPLY < <(compgen -W "$*" -- "$word")
}

_gpusampd_paths() {
	compopt -o filenames 2>/dev/null
	mapfile -t COMPREPLY < <(compgen "$1" -- "$word")
}

_gpusampd_commands() {
	"$program" --help 2>/dev/null | sed -n '/^Commands:/,/^$/s/^  \([a-z]*\) .*/\1/p'
}

_gpusampd_options() {
	"$program" help "$command" 2>/dev/null |
		sed -En 's/^  (-[a-z], )?(--[a-z-]+( [A-Z])?).*/\2/p'
}

# The jobs on a GPU, or if there are none that we can see, every Python process.
_gpusampd_pids() {
	"$program" list 2>/dev/null | awk '$1 ~ /^[0-9]+$/ { print $1; found = 1 } END { exit !found }' ||
		pgrep 'python|torchrun' 2>/dev/null
}

_gpusampd_value() {
	case $1 in
	--by) _gpusampd_offer "$("$program" help "$command" | grep -e '^  --by ' |
		grep -owE 'line|function|operator|kernel|rank')" ;;
	--format) _gpusampd_offer html pprof perfetto folded csv ;;
	--measure) _gpusampd_offer blocked device caused_idle caused_blocked cpu off_cpu host \
		cuda_call waits launches ;;
	--fail-if)
		compopt -o nospace 2>/dev/null
		word=${word#[\"\']}
		_gpusampd_offer gpu_idle blocked step_time step_time_mean step_time_p95 \
			blocked_per_step waits_per_step launches_per_step lost_records
		;;
	--user) mapfile -t COMPREPLY < <(compgen -u -- "$word") ;;
	--state-dir | --user-code | --library) _gpusampd_paths -d ;;
	--output | --config | --socket | --token-file) _gpusampd_paths -f ;;
	esac
}

# What follows the "--" at index $1 is a command line of its own.
_gpusampd_job() {
	if declare -F _command_offset >/dev/null; then
		_command_offset $(($1 + 1))
	elif ((COMP_CWORD == $1 + 1)); then
		mapfile -t COMPREPLY < <(compgen -c -- "$word")
	else
		_gpusampd_paths -f
	fi
}

_gpusampd() {
	local program=${1/#\~\//$HOME/} command=${COMP_WORDS[1]} word=${COMP_WORDS[COMP_CWORD]}
	local previous=${COMP_WORDS[COMP_CWORD - 1]} options i

	COMPREPLY=()
	if ((COMP_CWORD == 1)); then
		_gpusampd_offer "$(_gpusampd_commands)" help --help --version
		return
	fi
	if [[ $command == help ]]; then
		((COMP_CWORD == 2)) && _gpusampd_offer "$(_gpusampd_commands)"
		return
	fi
	for ((i = 2; i < COMP_CWORD; i++)); do
		if [[ $command == run && ${COMP_WORDS[i]} == -- ]]; then
			_gpusampd_job "$i"
			return
		fi
	done

	# Bash splits --by=line into three words.
	[[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD - 2]}
	[[ $word == = ]] && word=
	[[ $previous == -o ]] && previous=--output

	# One a line, followed by a space and a letter if it takes a value.
	options=$(_gpusampd_options)
	if [[ $previous == --* && $options == *"$previous "* ]]; then
		_gpusampd_value "$previous"
	elif [[ $word == -* ]]; then
		_gpusampd_offer "${options// [[:upper:]]/}" --help
	else
		case $command in
		attach | doctor) _gpusampd_offer "$(_gpusampd_pids)" ;;
		run) _gpusampd_offer -- ;;
		list | serve) ;;
		*) _gpusampd_paths -f ;;
		esac
	fi
}

complete -F _gpusampd gpusampd
