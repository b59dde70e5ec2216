runner copilot (
    npm @github/copilot
    unpack ( build @github/copilot-linux{musl}-{arch} program copilot )
    command copilot
    autonomy "--allow-all" "COPILOT_ALLOW_ALL=true"
    prompt "-p"
    state ( ~/.copilot ~/.agents )
    allow (
        api.githubcopilot.com api.individual.githubcopilot.com api.business.githubcopilot.com
        api.enterprise.githubcopilot.com
    )
    quiet (
        telemetry.individual.githubcopilot.com telemetry.business.githubcopilot.com
        telemetry.enterprise.githubcopilot.com
    )

    secrets (
        COPILOT_GITHUB_TOKEN api.github.com api.githubcopilot.com api.individual.githubcopilot.com api.business.githubcopilot.com api.enterprise.githubcopilot.com
    )
    login (
        arguments login
        file ~/.copilot/config.json
        token authTokens api.github.com api.githubcopilot.com api.individual.githubcopilot.com api.business.githubcopilot.com api.enterprise.githubcopilot.com
        token copilotTokens api.github.com api.githubcopilot.com api.individual.githubcopilot.com api.business.githubcopilot.com api.enterprise.githubcopilot.com
    )
    env ( COPILOT_AUTO_UPDATE = false COPILOT_CUSTOM_INSTRUCTIONS_DIRS = / COPILOT_MODEL )
    # The guest has no keyring, and the file holds a placeholder.
    set ~/.copilot/settings.json /storeTokenPlaintext true

    moved ~/.copilot COPILOT_HOME
    carry (
        ~/.copilot/copilot-instructions.md ~/.copilot/instructions ~/.copilot/settings.json
        ~/.copilot/mcp-config.json ~/.copilot/agents ~/.copilot/hooks ~/.copilot/skills
        ~/.copilot/installed-plugins ~/.agents/skills
    )
)
