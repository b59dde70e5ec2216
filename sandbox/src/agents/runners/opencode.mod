runner opencode (
    npm opencode-ai
    unpack ( build opencode-linux-{arch}{-musl} program bin/opencode )
    command opencode
    # Its flag for this would hide the subcommand that follows.
    autonomy "OPENCODE_PERMISSION={\"*\":\"allow\"}"
    prompt run
    state ( ~/.config/opencode ~/.local/share/opencode ~/.local/state/opencode ~/.agents )
    allow opencode.ai models.opencode.ai

    secrets (
        ANTHROPIC_API_KEY api.anthropic.com
        OPENAI_API_KEY api.openai.com
        GEMINI_API_KEY generativelanguage.googleapis.com
        GOOGLE_GENERATIVE_AI_API_KEY generativelanguage.googleapis.com
        OPENROUTER_API_KEY openrouter.ai
        OPENCODE_API_KEY opencode.ai
        AWS_BEARER_TOKEN_BEDROCK bedrock-runtime.{region}.amazonaws.com
    )
    gateway ANTHROPIC_BASE_URL ANTHROPIC_API_KEY
    gateway OPENAI_BASE_URL OPENAI_API_KEY
    login (
        arguments auth login
        file ~/.local/share/opencode/auth.json
        token openai chatgpt.com api.openai.com refresh https://auth.openai.com/oauth/token app_EMoamEEZ73f0CkXaXp7hrann
        token anthropic api.anthropic.com
        token google generativelanguage.googleapis.com
        token openrouter openrouter.ai
        token opencode opencode.ai
    )
    env (
        OPENCODE_CONFIG_CONTENT = "{\"instructions\":[\"/AGENTS.md\"],\"autoupdate\":false}"
        GOOGLE_GENERATIVE_AI_API_KEY = ${GEMINI_API_KEY}
        AWS_REGION
    )

    moved ~/.config XDG_CONFIG_HOME
    carry (
        ~/.config/opencode/AGENTS.md ~/.config/opencode/opencode.json ~/.config/opencode/opencode.jsonc
        ~/.config/opencode/tui.json ~/.config/opencode/package.json ~/.config/opencode/themes
        ~/.config/opencode/agent ~/.config/opencode/agents ~/.config/opencode/command
        ~/.config/opencode/commands ~/.config/opencode/plugin ~/.config/opencode/plugins
        ~/.config/opencode/skill ~/.config/opencode/skills ~/.config/opencode/tools ~/.agents/skills
    )
)
