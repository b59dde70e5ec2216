runner pi (
    npm @earendil-works/pi-coding-agent
    unpack (
        program dist/bundle/cli.js
        node 22.19
        with jiti typebox quickjs-wasi @silvia-odwyer/photon-node
    )
    command pi
    prompt "-p"
    state ( ~/.pi ~/.agents )
    allow pi.dev

    secrets (
        ANTHROPIC_API_KEY api.anthropic.com
        OPENAI_API_KEY api.openai.com
        GEMINI_API_KEY generativelanguage.googleapis.com
        OPENROUTER_API_KEY openrouter.ai
        OPENCODE_API_KEY opencode.ai
        AWS_BEARER_TOKEN_BEDROCK bedrock-runtime.{region}.amazonaws.com
    )
    gateway ANTHROPIC_BASE_URL ANTHROPIC_API_KEY
    gateway OPENAI_BASE_URL OPENAI_API_KEY
    login (
        arguments auth login
        file ~/.pi/agent/auth.json
        token openai-codex chatgpt.com refresh https://auth.openai.com/oauth/token app_EMoamEEZ73f0CkXaXp7hrann
        token openai api.openai.com
        token anthropic api.anthropic.com
        token google generativelanguage.googleapis.com
        token openrouter openrouter.ai
        token opencode opencode.ai
    )
    env ( AWS_REGION PI_SKIP_VERSION_CHECK = 1 )
    # It reads no variable for these.
    set (
        ~/.pi/agent/models.json /providers/anthropic/baseUrl ${ANTHROPIC_BASE_URL}
        ~/.pi/agent/models.json /providers/openai/baseUrl ${OPENAI_BASE_URL}
    )

    moved ~/.pi/agent PI_CODING_AGENT_DIR
    carry (
        ~/.pi/agent/AGENTS.md ~/.pi/agent/CLAUDE.md ~/.pi/agent/SYSTEM.md ~/.pi/agent/APPEND_SYSTEM.md
        ~/.pi/agent/settings.json ~/.pi/agent/keybindings.json ~/.pi/agent/mcp.json ~/.pi/agent/models.json
        ~/.pi/agent/agents ~/.pi/agent/extensions ~/.pi/agent/skills ~/.pi/agent/prompts ~/.pi/agent/themes
        ~/.agents/skills
    )
)
