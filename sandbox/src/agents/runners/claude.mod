runner claude (
    npm @anthropic-ai/claude-code
    unpack ( build @anthropic-ai/claude-code-linux-{arch}{-musl} program claude )
    command claude
    autonomy "--dangerously-skip-permissions"
    prompt "-p"
    state ( ~/.claude )
    allow api.anthropic.com platform.claude.com claude.ai claude.com downloads.claude.ai
    quiet http-intake.logs.us5.datadoghq.com browser-intake-us5-datadoghq.com

    secrets (
        CLAUDE_CODE_OAUTH_TOKEN api.anthropic.com
        ANTHROPIC_API_KEY api.anthropic.com
        ANTHROPIC_AUTH_TOKEN api.anthropic.com
        AWS_BEARER_TOKEN_BEDROCK bedrock-runtime.{region}.amazonaws.com bedrock.{region}.amazonaws.com
    )
    gateway ANTHROPIC_BASE_URL ( CLAUDE_CODE_OAUTH_TOKEN ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN )
    gateway ANTHROPIC_BEDROCK_BASE_URL AWS_BEARER_TOKEN_BEDROCK
    login (
        arguments auth login
        file ~/.claude/.credentials.json
        token claudeAiOauth api.anthropic.com refresh https://platform.claude.com/v1/oauth/token 9d1c250a-e61b-44d9-88ed-5944d1962f5e
    )

    env (
        # This moves .claude.json into the folder that is kept.
        CLAUDE_CONFIG_DIR = /home/agent/.claude
        DISABLE_AUTOUPDATER = 1
        # It then trusts every folder, nested repositories too.
        CLAUDE_CODE_SANDBOXED = 1
        CLAUDE_CODE_USE_BEDROCK AWS_REGION ANTHROPIC_MODEL
    )
    # It knows a key by its last 20 characters.
    set ~/.claude/.claude.json /customApiKeyResponses/approved/- ${ANTHROPIC_API_KEY: -20}

    moved ~/.claude CLAUDE_CONFIG_DIR
    carry (
        ~/.claude/CLAUDE.md ~/.claude/rules ~/.claude/skills ~/.claude/agents ~/.claude/commands
        ~/.claude/output-styles ~/.claude/hooks ~/.claude/settings.json ~/.claude/keybindings.json
        ~/.claude/plugins/cache ~/.claude/plugins/marketplaces
        ~/.claude/plugins/installed_plugins.json ~/.claude/plugins/known_marketplaces.json
        ~/.claude.json as ~/.claude/.claude.json /mcpServers /projects/${WORKSPACE}/mcpServers /theme /editorMode
        ~/.claude/.claude.json /mcpServers /projects/${WORKSPACE}/mcpServers /theme /editorMode
    )
    leave_out apiKeyHelper awsAuthRefresh awsCredentialExport gcpAuthRefresh otelHeadersHelper sandbox
)
