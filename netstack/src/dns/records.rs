//! What the guest gets to see of an upstream answer.

use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::rdata::HTTPS;
use hickory_proto::rr::rdata::svcb::{SvcParamKey, SvcParamValue};
use hickory_proto::rr::{RData, Record};

/// Copies the records of `response` into `reply`, and returns its code.
pub(super) fn adopt(response: &[u8], reply: &mut Message) -> ResponseCode {
    let Ok(response) = Message::from_vec(response) else { return ResponseCode::ServFail };
    reply.answers = response.answers.into_iter().filter_map(censor).collect();
    reply.authorities = response.authorities.into_iter().filter_map(censor).collect();
    response.metadata.response_code
}

/// Real addresses would lead the guest past the name table, to be refused. An ECH key would let
/// it hide the name in its TLS hello.
fn censor(mut record: Record) -> Option<Record> {
    let is_kept = |key: &SvcParamKey| {
        !matches!(key, SvcParamKey::EchConfigList | SvcParamKey::Ipv4Hint | SvcParamKey::Ipv6Hint)
    };
    match &mut record.data {
        RData::A(_) | RData::AAAA(_) => return None,
        RData::SVCB(service) | RData::HTTPS(HTTPS(service)) => {
            service.svc_params.retain_mut(|(key, value)| match value {
                // A record that lacks a key it calls mandatory is void (RFC 9460, section 8).
                SvcParamValue::Mandatory(keys) => {
                    keys.0.retain(is_kept);
                    !keys.0.is_empty()
                }
                _ => is_kept(key),
            });
        }
        _ => {}
    }
    Some(record)
}
