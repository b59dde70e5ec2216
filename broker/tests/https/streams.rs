//! Bodies, upgrades and the ends of connections pass as if no broker were there.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::{Arc, Barrier};

use clawk_lab::Reply;
use clawk_netstack::Policy;

use crate::bed::{Bed, CA, NAMES, VALUE, VERSIONS, last};

#[test]
fn each_event_arrives_before_the_next_is_sent() {
    let bed = Bed::new();
    let turn = Arc::new(Barrier::new(2));
    let servers_turn = Arc::clone(&turn);
    let _server = bed.serve(move |_| {
        let turn = Arc::clone(&servers_turn);
        Reply::events((0..3).map(move |n| (turn.wait(), format!("data: {n}\n")).1))
    });
    for version in VERSIONS {
        let mut curl = bed.shell(&format!("curl -qsSN {version} https://api.test/"));
        let mut curl = curl.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(curl.stdout.take().unwrap()).lines();
        for n in 0..3 {
            turn.wait();
            assert_eq!(lines.next().unwrap().unwrap(), format!("data: {n}"));
        }
        assert!(curl.wait().unwrap().success());
    }
}

#[test]
fn a_block_ends_a_stream_that_is_open() {
    let bed = Bed::new();
    let control = bed.guest.stack().control();
    let _server = bed.serve(|_| Reply::events(std::iter::repeat("data: more\n".to_owned())));
    let mut curl = bed.shell("curl -qsN https://api.test/").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(curl.stdout.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "data: more");
    control.set_policy(Policy::default());
    lines.for_each(drop);
    assert!(!matches!(curl.wait().unwrap().code(), Some(0 | 124)), "it ended well or timed out");
}

#[test]
fn a_large_body_comes_back_whole() {
    let bed = Bed::new();
    let _server = bed.serve(|request| Reply::new(200, request.body()));
    bed.run("head -c 12000000 /dev/urandom > sent");
    for version in VERSIONS {
        bed.run(&format!("curl -qsS {version} -T sent https://api.test/ | cmp - sent"));
    }
}

#[test]
fn http2_streams_run_both_ways_at_once_and_end_with_trailers() {
    let bed = Bed::new();
    let server = bed.serve(Reply::echo);
    // Each stream sends its second half only once its first has come back.
    let script = "
        const session = require('http2').connect('https://api.test');
        const call = () => new Promise(done => {
            const headers = { ':method': 'POST', te: 'trailers', authorization: process.env.TOKEN };
            const stream = session.request(headers, { waitForTrailers: true });
            let heard = '';
            stream.write('ping ');
            stream.once('data', () => stream.end('pong ')).on('data', data => heard += data);
            stream.on('wantTrailers', () => stream.sendTrailers({ 'x-api-key': process.env.TOKEN }));
            let last;
            stream.on('trailers', trailers => last = trailers['x-api-key']);
            stream.on('close', () => done(heard + last));
        });
        session.on('remoteSettings', () => Promise.all(Array.from({ length: 150 }, call))
            .then(all => { console.log(...new Set(all)); session.close() }))";
    let expected = format!("ping pong {}\n", bed.broker.placeholder("TOKEN"));
    assert_eq!(bed.run(&format!("node -e \"{script}\"")), expected);
    let requests = server.requests();
    assert!(requests.iter().all(|request| request.header("authorization") == Some(VALUE)));
    assert_eq!((requests.len(), server.connections()), (150, 1));
}

#[test]
fn the_server_decides_whether_an_upload_continues() {
    let bed = Bed::new();
    let _server = bed.serve(|request| match &*request.target {
        "/wanted" => Reply::new(200, request.body()),
        _ => Reply::new(413, ""),
    });
    let send = |path| {
        let expect = "--http1.1 --expect100-timeout 60 -H Expect:100-continue";
        bed.curl(&format!(
            "{expect} -d data -w %{{http_code}}/%{{size_upload}} https://api.test/{path}"
        ))
    };
    assert_eq!(send("wanted"), "data200/4");
    assert_eq!(send("unwanted"), "413/0");
}

#[test]
fn a_websocket_opens_with_the_value_and_carries_frames_unchanged() {
    let bed = Bed::new();
    let server = bed.serve(Reply::websocket_echo);
    // The key and its answer are those of RFC 6455, section 1.3.
    let script = "
        const token = process.env.TOKEN;
        const headers = { Connection: 'Upgrade', Upgrade: 'websocket', Authorization: token,
            'Sec-WebSocket-Version': 13, 'Sec-WebSocket-Key': 'dGhlIHNhbXBsZSBub25jZQ==' };
        const frame = (kind, text) => Buffer.from([kind, 128 + text.length, 0, 0, 0, 0, ...Buffer.from(text)]);
        require('https').get('https://api.test/', { headers }).on('upgrade', (response, socket) => {
            console.log(response.headers.connection, response.headers['sec-websocket-accept']);
            socket.write(frame(129, token));
            socket.once('data', data => { console.log('' + data.subarray(2)); socket.write(frame(136, '')) });
            socket.on('end', () => console.log('closed'));
        })";
    let placeholder = bed.broker.placeholder("TOKEN");
    let expected = format!("upgrade s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\n{placeholder}\nclosed\n");
    assert_eq!(bed.run(&format!("node -e \"{script}\"")), expected);
    assert_eq!(last(&server).header("authorization"), Some(VALUE));
}

#[test]
fn a_body_that_ends_with_its_connection_arrives_with_its_headers_as_written() {
    let bed = Bed::new();
    let reply = "HTTP/1.0 200 Fine\r\nX-MiXed: 1\r\n\r\nall of it";
    let _server = bed.serve_bytes(reply);
    assert_eq!(bed.run("curl -qsSi https://api.test/"), reply);
}

#[test]
fn a_body_that_is_cut_short_is_not_passed_off_as_whole() {
    let bed = Bed::new();
    let _server =
        bed.serve_bytes("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n");
    let status = bed.run("curl -qs -o /dev/null https://api.test/ || echo $?");
    assert!(["18\n", "52\n", "56\n"].contains(&&*status), "{status}");
}

#[test]
fn when_the_server_closes_an_idle_connection_the_client_opens_another() {
    let bed = Bed::new();
    let server = bed.serve_bytes("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok");
    assert_eq!(bed.curl("'https://api.test/[1-20]'"), "ok200".repeat(20));
    assert_eq!(server.connections(), 20);
}

#[test]
fn when_an_http2_server_goes_away_open_streams_finish_and_the_client_opens_another() {
    let bed = Bed::new();
    let script = "
        const [key, cert] = process.argv.slice(1);
        const server = require('http2').createSecureServer({ key, cert });
        server.on('stream', stream => {
            stream.respond();
            stream.session.close();
            setTimeout(() => stream.end('ok'), 20);
        });
        server.listen(443, '0.0.0.0', () => console.log());
        process.stdin.resume().on('end', process.exit)";
    let mut node = bed.lab.command("node");
    node.args(["-e", script, "--"]).args(CA.issue_pem(NAMES));
    let mut node = node.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(node.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert_eq!(bed.curl("--http2 'https://api.test/[1-10]'"), "ok200".repeat(10));
    node.wait().unwrap();
}
