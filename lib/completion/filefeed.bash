# Bash completion for the filefeed commands. `make install` installs it under each command's name.

_filefeed_complete() {
    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}
    local options subcommands= values=

    # Bash splits --name=value into three words.
    if [[ $current == = ]]; then
        current=
    elif [[ $previous == = ]]; then
        previous=${COMP_WORDS[COMP_CWORD - 2]}
    fi

    case ${1##*/} in
    sys-file-indexer)
        options='--base --delta --diff --dump --exclude --files-from --force --keep-missing
            --lowercase --md5 --multi --null --ofile --ometa --osql --single --sql --storage
            --trust-mtime --typo3 --update --verify --w --wg'
        ;;
    idx-split)
        options='--first-uid'
        subcommands='file meta single json sha1sum'
        ;;
    idx-sql)
        options='--create --dialect --summary'
        [[ $previous == --dialect ]] && values='mysql sqlite'
        ;;
    bc-watch)
        options='--after --dry-run --encoding --errors-only --exclude --follow --format --from-end
            --ftp-root --home --host --include --into --max-file --max-line --multiline --no-text
            --once --poll --quiet --retention --since --type --until'
        subcommands='start-watch list-watch stop-watch dump reinterpret'
        case $previous in
        --format) values='json sql csv' ;;
        line | file)
            values='combined cri csv docker journald json logfmt nginx-error regex: syslog w3c xml'
            ;;
        esac
        ;;
    rtv-ingest)
        options='--audit --base --check --cleanup --coldfolder --config --extract --hotfolder
            --id-source --list --lukefolder --max-fails --max-size --null --object-version --once
            --overwrite --password --repository --retry --schema --settle --show --stopfolder
            --threads --username --verify --wait --withdraw --wsdl'
        case $previous in
        -o | --overwrite | -v | --verify) values='true false' ;;
        esac
        ;;
    esac

    if [[ $current == -* ]]; then
        values="$options --help --version"
    elif ((COMP_CWORD == 1)); then
        values=$subcommands
    fi
    # With no match, `-o default` completes file names.
    mapfile -t COMPREPLY < <(compgen -W "$values" -- "$current")
}

complete -o default -F _filefeed_complete sys-file-indexer idx-split idx-sql bc-watch rtv-ingest
