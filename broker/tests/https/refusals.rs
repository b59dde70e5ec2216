//! Requests that must not reach the server.

use clawk_broker::Problem;
use clawk_lab::{HttpsServer, Reply, TestCa};

use crate::bed::{Bed, CA, NAMES, VERSIONS};

/// Each version of HTTP gets `status` and the notice's text, and the server hears nothing.
fn assert_refused(bed: &Bed, args: &str, status: &str, text: &str, problem: &Problem) {
    let server = bed.serve_ok();
    for version in VERSIONS {
        let answer = bed.curl(&format!("{version} {args} https://api.test/"));
        assert!(answer.ends_with(status) && answer.contains(text), "{answer}");
        assert_eq!(&bed.problems(), std::slice::from_ref(problem));
    }
    assert!(server.requests().is_empty());
}

#[test]
fn a_missing_value_fails_the_request() {
    let bed = Bed::new();
    bed.broker.set_value("TOKEN", None).unwrap();
    let problem = Problem::MissingValue("TOKEN".into());
    assert_refused(&bed, "-u me:$TOKEN", "403", "set TOKEN on the host", &problem);
}

#[test]
fn a_refusal_reaches_a_client_that_uploads_before_it_reads() {
    let bed = Bed::new();
    bed.broker.set_value("TOKEN", Some("")).unwrap();
    let _server = bed.serve_ok();
    let statuses = bed.run(
        "python3 -c \"
import http.client, os
connection = http.client.HTTPSConnection('api.test')
for key in [os.environ['TOKEN'], 'no placeholder']:
    connection.request('PUT', '/', bytes(8 << 20), {'x-api-key': key})
    response = connection.getresponse()
    print(response.status, len(response.read()) > 0)\"",
    );
    assert_eq!(statuses, "403 True\n200 True\n");
}

#[test]
fn a_request_for_another_host_is_misdirected() {
    let args = "-u $TOKEN: -H Host:a.cdn.test";
    let problem = Problem::HostDiffers("a.cdn.test".into());
    assert_refused(&Bed::new(), args, "421", "its Host is \"a.cdn.test\"", &problem);
}

#[test]
fn trace_is_refused() {
    let problem = Problem::Method("TRACE".into());
    assert_refused(&Bed::new(), "-u $TOKEN: -X TRACE", "405", "TRACE could expose", &problem);
}

#[test]
fn a_body_of_ambiguous_length_is_refused() {
    let bed = Bed::new();
    let server = bed.serve_ok();
    for header in ["Transfer-Encoding: gzip, chunked", "Connection: close, Content-Length"] {
        assert!(
            bed.curl(&format!("--http1.1 -d x -H '{header}' https://api.test/")).ends_with("400")
        );
        assert_eq!(bed.problems(), [Problem::Framing]);
    }
    assert!(server.requests().is_empty());
}

#[test]
fn placeholders_cannot_swell_a_request_without_limit() {
    let bed = Bed::new();
    bed.broker.set_value("TOKEN", Some(&"x".repeat(16 << 10))).unwrap();
    let args = format!("-H x-api-key:{}", "$TOKEN".repeat(5));
    assert_refused(&bed, &args, "431", "too large", &Problem::TooLarge);
}

#[test]
fn a_server_that_cannot_prove_its_name_gets_no_request() {
    let bed = Bed::new();
    for (port, ca, names) in [(1443, &TestCa::generate(), NAMES), (2443, &CA, &["other.test"])] {
        let server = HttpsServer::start(bed.lab.listen(port), ca, names, |_| Reply::new(200, ""));
        for version in VERSIONS {
            let answer = bed.curl(&format!("{version} -u $TOKEN: https://api.test:{port}/"));
            assert!(answer.ends_with("502") && answer.contains("SSL_CERT_FILE"), "{answer}");
            assert!(matches!(bed.problems()[..], [Problem::Unverified(_)]));
        }
        assert!(server.requests().is_empty());
    }
}

#[test]
fn a_server_without_tls_is_reported() {
    let bed = Bed::new();
    let _server = clawk_lab::Server::echo(bed.lab.listen(443));
    assert!(bed.curl("-u $TOKEN: https://api.test/").ends_with("502"));
    assert!(matches!(bed.problems()[..], [Problem::Server(_)]));
}

#[test]
fn a_client_with_its_own_trust_store_is_reported() {
    let bed = Bed::new();
    let _server = bed.serve_ok();
    let ca = CA.path().display();
    assert_eq!(bed.run(&format!("curl -qs --cacert {ca} https://api.test/ || echo $?")), "60\n");
    assert_eq!(bed.next_problem(), Problem::Distrusted);
}
