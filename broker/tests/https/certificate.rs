//! The sandbox's authority, as other programs judge it.

use std::fs;

use clawk_broker::{Authority, Broker, Error, Secret};

use crate::bed::Bed;

fn restored(pem: &str, hosts: &[&str]) -> Broker {
    let broker = Broker::new(Authority::from_pem(pem).unwrap());
    broker.declare(&[Secret::new("TOKEN", hosts).unwrap()]);
    broker
}

#[test]
fn gnutls_accepts_the_chain() {
    let bed = Bed::new();
    let _server = bed.serve_ok();
    let said = bed.run("gnutls-cli --x509cafile ca.pem a.cdn.test </dev/null");
    assert!(said.contains("The certificate is trusted"), "{said}");
}

#[test]
fn even_with_the_key_no_other_name_or_address_can_be_certified() {
    let bed = Bed::new();
    let key = Authority::generate().unwrap().to_pem();
    fs::write(bed.folder.path().join("ca.key"), &key).unwrap();
    fs::write(bed.trusted(), restored(&key, &["api.test"]).certificate().unwrap()).unwrap();
    let verdicts = bed.run(
        "for name in DNS:api.test DNS:other.test DNS:xapi.test IP:10.0.0.1 IP:::1; do
             openssl req -x509 -CA ca.pem -CAkey ca.key -key ca.key -subj /O=lab -out leaf.pem \
                 -addext subjectAltName=$name -addext basicConstraints=CA:false
             openssl verify -x509_strict -CAfile ca.pem leaf.pem 2>&1 | grep -o 'OK\\|[a-z]* subtree'
         done",
    );
    let refusals = ["permitted subtree\n".repeat(2), "excluded subtree\n".repeat(2)].concat();
    assert_eq!(verdicts, format!("OK\n{refusals}"));
}

#[test]
fn an_older_certificate_stays_good_for_its_hosts() {
    let bed = Bed::new();
    let _server = bed.serve_ok();
    let first = bed.broker.certificate();
    let declare = |hosts: &[&str]| bed.broker.declare(&[Secret::new("TOKEN", hosts).unwrap()]);
    declare(&["other.test", "*.cdn.test", "api.test"]);
    assert_eq!(bed.broker.certificate(), first);

    declare(&["api.test", "plain.test"]);
    assert_ne!(bed.broker.certificate(), first);
    assert_eq!(bed.curl("https://api.test/"), "ok200");
    assert_eq!(bed.run("curl -qs https://plain.test/ || echo $?"), "60\n");
    fs::write(bed.trusted(), bed.broker.certificate().unwrap()).unwrap();
    assert_eq!(bed.curl("https://plain.test/"), "ok200");

    bed.broker.declare(&[]);
    assert_eq!(bed.broker.certificate(), None);
}

#[test]
fn a_placeholder_depends_on_the_authority_and_the_name() {
    let [one, two] = [(); 2].map(|()| Authority::generate().unwrap().to_pem());
    let placeholder = |key, name| restored(key, &["a.test"]).placeholder(name);
    assert_eq!(placeholder(&one, "A"), placeholder(&one, "A"));
    assert_ne!(placeholder(&one, "A"), placeholder(&one, "B"));
    assert_ne!(placeholder(&one, "A"), placeholder(&two, "A"));
    assert!(placeholder(&one, "CLAUDE_CODE_OAUTH_TOKEN").starts_with("sk-ant-oat01-"));
}

#[test]
fn a_damaged_key_is_refused_without_being_quoted() {
    let pem = Authority::generate().unwrap().to_pem();
    let error = Authority::from_pem(&pem[..100]).unwrap_err();
    assert_eq!(error, Error::Authority("it is not in PEM form".into()));
}
