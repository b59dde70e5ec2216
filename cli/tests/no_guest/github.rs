//! As much of a GitHub server as `gh` and git need for pull requests, behind a proxy on loopback.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use clawk_lab::{HttpsServer, Reply, Request, Server, TestCa};
use serde_json::{Value, json};

use crate::desk::Desk;

const HOST: &str = "github.test";

#[derive(Default)]
pub struct Site {
    pub pulls: Vec<Value>,
    /// How often a description has been written.
    pub edits: usize,
    /// `gh pr edit` fails, as an old release's does on github.com.
    pub refuses_graphql_edits: bool,
}

pub struct GitHub {
    site: Arc<Mutex<Site>>,
    _parts: (TestCa, HttpsServer, Server),
}

impl GitHub {
    /// Becomes the origin of the desk's repositories.
    pub fn serve(desk: &mut Desk) -> Self {
        let listen = || TcpListener::bind("127.0.0.1:0").unwrap();
        let ca = TestCa::generate();
        let site = Arc::default();
        let inner = listen();
        let outer = listen();
        let address = inner.local_addr().unwrap();
        let remotes = desk.root.join("remotes");
        let ca_path = ca.path().display().to_string();
        desk.env = vec![
            ("HTTPS_PROXY", format!("http://{}", outer.local_addr().unwrap())),
            ("SSL_CERT_FILE", ca_path.clone()),
            ("GIT_SSL_CAINFO", ca_path),
            ("GH_HOST", HOST.into()),
            ("GH_ENTERPRISE_TOKEN", "test".into()),
        ];
        desk.sh(&format!(
            "for name in api web; do git -C $name remote set-url origin https://{HOST}/acme/$name.git; done"
        ));
        let shared: Arc<Mutex<Site>> = Arc::clone(&site);
        let server = HttpsServer::start(inner, &ca, &[HOST], move |request| {
            if !request.target.starts_with("/api/") {
                return Reply::git(request, &remotes);
            }
            let answer = shared.lock().unwrap().answer(request);
            Reply::new(200, answer.to_string()).header("content-type", "application/json")
        });
        let proxy =
            Server::start(outer, move |client| tunnel(&client, &TcpStream::connect(address)?));
        Self { site, _parts: (ca, server, proxy) }
    }

    pub fn site(&self) -> MutexGuard<'_, Site> {
        self.site.lock().unwrap()
    }
}

/// Answers a `CONNECT` to anywhere with `server`.
fn tunnel(mut client: &TcpStream, mut server: &TcpStream) -> io::Result<()> {
    BufReader::new(client).lines().map_while(Result::ok).find(String::is_empty);
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    [client, server].iter().try_for_each(|stream| stream.set_nodelay(true))?;
    thread::scope(|scope| {
        scope.spawn(move || io::copy(&mut { server }, &mut { client }));
        let _ = io::copy(&mut client, &mut server);
        server.shutdown(std::net::Shutdown::Both)
    })
}

impl Site {
    fn answer(&mut self, request: &Request) -> Value {
        let sent: Value = serde_json::from_slice(request.body()).unwrap_or_default();
        if request.method == "PATCH" {
            return self.edit(request.target.rsplit('/').next().unwrap(), &sent["body"]);
        }
        let query = sent["query"].as_str().unwrap_or_default();
        let given = &sent["variables"];
        let input = &given["input"];
        let data = if query.contains("createPullRequest") {
            let repo = input["repositoryId"].as_str().unwrap();
            let number = self.pulls.len() + 1;
            let id = number.to_string();
            let url = format!("https://{HOST}/acme/{repo}/pull/{number}");
            let mut pull = json!({ "id": id, "number": number, "url": url, "state": "OPEN", "headRefOid": "" });
            pull.as_object_mut().unwrap().extend(input.as_object().unwrap().clone());
            self.pulls.push(pull);
            json!({ "createPullRequest": { "pullRequest": { "id": id, "url": url } } })
        } else if query.contains("updatePullRequest") && self.refuses_graphql_edits {
            return json!({ "errors": [{ "message": "Projects (classic) is being deprecated" }] });
        } else if query.contains("updatePullRequest") {
            self.edit(input["pullRequestId"].as_str().unwrap(), &input["body"])
        } else if query.contains("pullRequests(") {
            let head = given.get("headBranch").unwrap_or(&given["headRefName"]);
            let open_only = query.contains("PullRequestForBranch");
            let nodes = self.pulls.iter().filter(|pull| {
                (&pull["repositoryId"], &pull["headRefName"]) == (&given["repo"], head)
                    && (!open_only || pull["state"] == "OPEN")
            });
            json!({ "repository": { "pullRequests": { "nodes": nodes.collect::<Vec<_>>() } } })
        } else if let Some(number) = given.get("pr_number") {
            let pull = self.pulls.iter().find(|pull| pull["number"] == *number);
            json!({ "repository": { "pullRequest": pull } })
        } else if query.contains("RepositoryInfo") {
            json!({ "repository": {
                "id": given["name"], "name": given["name"], "owner": { "login": "acme" },
                "defaultBranchRef": { "name": "main" }, "viewerPermission": "WRITE",
            } })
        } else {
            json!({})
        };
        json!({ "data": data })
    }

    fn edit(&mut self, id: &str, body: &Value) -> Value {
        self.pulls.iter_mut().find(|pull| pull["id"] == id).unwrap()["body"] = body.clone();
        self.edits += 1;
        json!({})
    }
}
