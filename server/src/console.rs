//! The console's files. They hold nothing of the user's, so they need no token.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use clawk_api::{Call, Error, Library, Result, Service};
use clawk_message::Context;
use serde::Deserialize;

use crate::Server;
use crate::failure::json;
use crate::table::{Outcome, parse_body, read_body};

/// The terminal writes style elements. No script can write markup.
pub(crate) const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; connect-src 'self'; \
    style-src 'self' 'unsafe-inline'; img-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! files {
    ($($name:literal)*) => { [$((concat!("/", $name), include_str!(concat!("../console/", $name)))),*] };
}

const FILES: [(&str, &str); 16] = files!(
    "index.html" "icon.svg" "style.css" "api.js" "diff.js" "dom.js" "main.js" "network.js" "overview.js"
    "patch.js" "review.js" "sandbox.js" "state.js" "terminal.js" "timeline.js" "tree.js"
);

const TERMINAL: Library = Library {
    package: "@xterm/xterm",
    version: "6.0.0",
    integrity: "sha512-TQwDdQGtwwDt+2cgKDLn0IRaSxYu1tSUjgKarSDkUM0ZNiSRXFpjxEsvc/Zgc5kq5omJ+V0a8/kIM2WD3sMOYg==",
};
const FIT: Library = Library {
    package: "@xterm/addon-fit",
    version: "0.11.0",
    integrity: "sha512-jYcgT6xtVYhnhgxh3QgYDnnNMYTcf8ElbxxFzX0IZo+vabQqSPAjC3c1wJrKB5E19VwQei89QCiZZP86DCPF7g==",
};
const HIGHLIGHTER: Library = Library {
    package: "@highlightjs/cdn-assets",
    version: "11.13.0",
    integrity: "sha512-MLjGCvvXhQmBPuCFA0UWl7FGwL8mAsHASG6XJ2PdEq2ZGy/bVwEZRejnUIWzvfbtxUFR0ULNYU0jaw6pHjYJPg==",
};
/// Each route, and the file of a library that it serves.
const LIBRARY_FILES: [(&str, Library, &str); 4] = [
    ("/lib/xterm.js", TERMINAL, "lib/xterm.mjs"),
    ("/lib/xterm.css", TERMINAL, "css/xterm.css"),
    ("/lib/fit.js", FIT, "lib/addon-fit.mjs"),
    ("/lib/highlight.js", HIGHLIGHTER, "es/highlight.min.js"),
];

/// Downloads the libraries that the console needs, unless the cache has them.
pub fn fetch_libraries(service: &dyn Service, call: &Call) -> Result<()> {
    [TERMINAL, FIT, HIGHLIGHTER].into_iter().try_for_each(|it| service.library(call, it).map(drop))
}

fn kind_of(path: &str) -> [(axum::http::HeaderName, &'static str); 1] {
    let kind = match path.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    [(CONTENT_TYPE, kind)]
}

pub(crate) fn add_to(mut router: Router<Arc<Server>>) -> Router<Arc<Server>> {
    for (path, text) in FILES {
        let path = path.trim_end_matches("index.html");
        router = router.route(path, get(async move || (kind_of(path), text)));
    }
    // Anyone can ask for these, so they take turns.
    let turn = Arc::new(tokio::sync::Mutex::new(()));
    for (path, library, file) in LIBRARY_FILES {
        let turn = turn.clone();
        let serve = async move |State(server): State<Arc<Server>>| -> Outcome {
            let turn = turn.lock_owned().await;
            let read = move || -> Result<_> {
                let _turn = turn;
                let folder = server.service.library(&server.call, library)?;
                Ok(std::fs::read(folder.join(file))
                    .context(format_args!("read {}", library.package))?)
            };
            let bytes = tokio::task::spawn_blocking(read).await.map_err(|_| Error::stopped())??;
            Ok((kind_of(path), bytes).into_response())
        };
        router = router.route(path, get(serve));
    }
    router.route("/sign-in", post(sign_in))
}

async fn sign_in(State(server): State<Arc<Server>>, request: Request) -> Outcome {
    #[derive(Deserialize)]
    struct SignIn {
        code: String,
    }
    let SignIn { code } = parse_body(&read_body(request).await?)?;
    Ok(json(&serde_json::json!({ "token": server.tokens.redeem(&code)? })))
}
