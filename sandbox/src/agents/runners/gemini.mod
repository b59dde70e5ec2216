runner gemini (
    npm @google/gemini-cli
    unpack ( program bundle/gemini.js node 20 )
    command gemini
    autonomy "--yolo"
    prompt "-p"
    state ( ~/.gemini ~/.agents )
    allow generativelanguage.googleapis.com cloudcode-pa.googleapis.com oauth2.googleapis.com
    quiet play.googleapis.com

    secrets ( GEMINI_API_KEY generativelanguage.googleapis.com )
    gateway GOOGLE_GEMINI_BASE_URL GEMINI_API_KEY
    env (
        GEMINI_CLI_TRUST_WORKSPACE = true
        # It would start Node a second time, only to give it more memory.
        GEMINI_CLI_NO_RELAUNCH = true
        GEMINI_MODEL GOOGLE_CLOUD_PROJECT
    )
    set (
        ~/.gemini/settings.json /general/enableAutoUpdate false
        ~/.gemini/settings.json /general/enableNotifications true
        ~/.gemini/settings.json /security/auth/selectedType ${GEMINI_API_KEY:+gemini-api-key}
        # The GEMINI.md there tells it where it is.
        ~/.gemini/settings.json /context/includeDirectories/- /etc/clawk
        ~/.gemini/settings.json /context/loadMemoryFromIncludeDirectories true
        ~/.gemini/trustedFolders.json /~1etc~1clawk TRUST_FOLDER
    )

    carry (
        ~/.gemini/GEMINI.md ~/.gemini/settings.json ~/.gemini/agents ~/.gemini/commands
        ~/.gemini/extensions ~/.gemini/hooks ~/.gemini/policies ~/.gemini/skills ~/.agents/skills
    )
    leave_out security ide
)
