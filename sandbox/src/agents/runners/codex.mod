runner codex (
    npm @openai/codex
    unpack ( build @openai/codex-linux-{arch} program vendor/{machine}-unknown-linux-musl/bin/codex )
    command codex -c "developer_instructions=${INSTRUCTIONS}" -c "check_for_update_on_startup=false"
    autonomy "--dangerously-bypass-approvals-and-sandbox"
    prompt exec
    state ( ~/.codex ~/.agents )
    allow api.openai.com auth.openai.com chatgpt.com
    quiet ab.chatgpt.com

    secrets (
        CODEX_API_KEY api.openai.com
        OPENAI_API_KEY api.openai.com
    )
    gateway OPENAI_BASE_URL ( CODEX_API_KEY OPENAI_API_KEY )
    login (
        arguments login
        file ~/.codex/auth.json
        token tokens chatgpt.com api.openai.com refresh https://auth.openai.com/oauth/token app_EMoamEEZ73f0CkXaXp7hrann
    )
    # It reads neither variable by itself, except CODEX_API_KEY under `exec`.
    set (
        ~/.codex/auth.json /OPENAI_API_KEY ${CODEX_API_KEY}
        ~/.codex/auth.json /OPENAI_API_KEY ${OPENAI_API_KEY}
        ~/.codex/config.toml /openai_base_url ${OPENAI_BASE_URL}
        ~/.codex/config.toml /projects/${WORKSPACE}/trust_level trusted
    )

    moved ~/.codex CODEX_HOME
    carry (
        ~/.codex/AGENTS.md ~/.codex/AGENTS.override.md ~/.codex/config.toml ~/.codex/hooks.json
        ~/.codex/agents ~/.codex/prompts ~/.codex/rules ~/.codex/skills ~/.codex/plugins/cache
        ~/.agents/skills
    )
    leave_out projects cli_auth_credentials_store mcp_oauth_credentials_store
)
