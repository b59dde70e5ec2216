//! The value reaches the server, in authentication headers and nowhere else.

use clawk_broker::{Problem, Secret};
use clawk_lab::{HttpsServer, Reply};

use crate::bed::{Bed, CA, NAMES, VALUE, VERSIONS, last};

const BEARER: &str = "-H \"Authorization: Bearer $TOKEN\"";

#[test]
fn curl_gets_the_value_into_authentication_headers_alone() {
    let bed = Bed::new();
    let server = bed.serve_ok();
    let placeholder = bed.broker.placeholder("TOKEN");
    for (version, host) in VERSIONS.into_iter().zip(["api.test", "A.cdn.test"]) {
        let headers = ["X-Api-Key", "Private-Token", "User-Agent", "Proxy-Authorization", "Cookie"];
        let headers = headers.map(|name| format!("-H {name}:$TOKEN")).join(" ");
        let args = format!("{version} {BEARER} {headers} -d $TOKEN https://{host}/?$TOKEN");
        assert_eq!(bed.curl(&args), "ok200");

        let seen = last(&server);
        assert_eq!(seen.is_http2, version == "--http2");
        assert_eq!(seen.header("authorization"), Some(&*format!("Bearer {VALUE}")));
        assert_eq!(["x-api-key", "private-token"].map(|name| seen.header(name)), [Some(VALUE); 2]);
        for name in ["user-agent", "proxy-authorization", "cookie"] {
            assert_eq!(seen.header(name), Some(&*placeholder));
        }
        assert_eq!((seen.body(), &seen.target[2..]), (placeholder.as_bytes(), &*placeholder));
    }
    assert_eq!(bed.problems(), []);
}

#[test]
fn a_server_without_http2_is_spoken_to_in_http1_on_any_port() {
    let bed = Bed::new();
    for (port, protocols) in [(8443, &["http/1.1"][..]), (9443, &[])] {
        let listener = bed.lab.listen(port);
        let server =
            HttpsServer::with_protocols(listener, &CA, NAMES, protocols, |_| Reply::new(200, ""));
        let url = format!("https://api.test:{port}/");
        let args = format!("--http2 --tls-max 1.2 -u $TOKEN: -w %{{http_version}} {url}");
        assert_eq!(bed.curl(&args), "1.1");
        assert_eq!(last(&server).login(), Some(format!("{VALUE}:")));
    }
}

#[test]
fn git_clones_and_pushes_with_basic_authentication() {
    let bed = Bed::new();
    let root = bed.folder.path().to_owned();
    let _server = bed.serve(move |request| match request.login() {
        Some(login) if login == format!("me:{VALUE}") => Reply::git(request, &root),
        _ => Reply::new(401, "").header("www-authenticate", "Basic realm=\"lab\""),
    });
    // A pack over 1 MiB is sent in chunks.
    let pushed = bed.run(
        "export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
         git init -q --bare -b main served.git
         for version in 1.1 2; do
             git clone -q -c http.version=HTTP/$version https://me:$TOKEN@api.test/served.git $version
             cd $version
             head -c 2000000 /dev/urandom > $version
             git add .
             git -c user.name=lab -c user.email=lab@api.test commit -qm $version
             git push -q origin HEAD:main
             cd ..
         done
         cmp 1.1/1.1 2/1.1
         git -C served.git log --format=%s",
    );
    assert_eq!(pushed, "2\n1.1\n");
}

#[test]
fn python_verifies_strictly_and_sees_each_new_value_on_one_connection() {
    let bed = Bed::new();
    let broker = bed.broker.clone();
    let server = bed.serve(move |request| {
        broker.set_value("TOKEN", Some("rotated\n")).unwrap();
        // The value itself would be replaced on its way back.
        Reply::new(200, request.header("x-api-key").unwrap().to_uppercase())
    });
    let echoed = bed.run(
        "python3 -c \"
import http.client, os, ssl
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT
connection = http.client.HTTPSConnection('api.test', context=context)
for _ in range(2):
    connection.request('GET', '/', headers={'x-api-key': os.environ['TOKEN']})
    print(connection.getresponse().read().decode())\"",
    );
    assert_eq!((echoed, server.connections()), (format!("{VALUE}\nrotated\n").to_uppercase(), 1));
}

#[test]
fn node_fetches_with_the_value() {
    let bed = Bed::new();
    let server = bed.serve_ok();
    let script = "fetch('https://api.test/', { headers: { 'api-key': process.env.TOKEN } })
        .then(response => response.text()).then(console.log)";
    assert_eq!(bed.run(&format!("node -e \"{script}\"")), "ok\n");
    assert_eq!(last(&server).header("api-key"), Some(VALUE));
}

#[test]
fn a_host_gets_no_secret_of_another_host_nor_one_that_was_withdrawn() {
    let bed = Bed::new();
    let server = bed.serve_ok();
    let placeholder = bed.broker.placeholder("TOKEN");
    assert_eq!(bed.curl("-u $TOKEN:$OTHER https://other.test/"), "ok200");
    assert_eq!(last(&server).login(), Some(format!("{placeholder}:another-value")));
    assert_eq!(bed.problems(), [Problem::NotForHost("TOKEN".into())]);

    bed.broker.declare(&[Secret::new("OTHER", ["api.test"]).unwrap()]);
    assert_eq!(bed.curl("-u $TOKEN:$OTHER https://api.test/"), "ok200");
    assert_eq!(last(&server).login(), Some(format!("{placeholder}:another-value")));
}

#[test]
fn other_hosts_and_other_protocols_see_the_servers_own_certificate() {
    let bed = Bed::new();
    let server = bed.serve_ok();
    let ca = CA.path().display();
    assert_eq!(bed.curl(&format!("--cacert {ca} -u $TOKEN: https://plain.test/")), "ok200");
    assert_eq!(last(&server).login(), Some(bed.broker.placeholder("TOKEN") + ":"));

    let listener = bed.lab.listen(993);
    let _mail =
        HttpsServer::with_protocols(listener, &CA, NAMES, &["imap"], |_| Reply::new(200, ""));
    let client = "openssl s_client -verify_return_error -alpn imap -connect api.test:993";
    assert!(bed.run(&format!("{client} -CAfile {ca} </dev/null")).contains("ALPN protocol: imap"));
}
