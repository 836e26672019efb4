//! What a client's complaint says about its settings. Waiting does not mend these.

use rdkafka::error::RDKafkaErrorCode as Code;

use crate::error::Error;

/// Words of librdkafka's or OpenSSL's, the cause that they show, and its remedy. The first that fits counts.
const SIGNS: [(&[&str], &str, &str); 6] = [
    (
        &[crate::web::UNTRUSTED],
        "the broker's certificate is not trusted",
        "Name the trust store or `ssl.ca.location` in `client_config`, and use a host name that the certificate has.",
    ),
    (
        &["certificate required", "bad certificate", "certificate unknown", "unknown ca"],
        "the broker does not accept this client's certificate",
        "Name a key store that it trusts in `client_config`.",
    ),
    (
        &["Failed to acquire SASL OAUTHBEARER token"],
        "no OAuth token could be had",
        "Check the token endpoint, and the client's id and secret.",
    ),
    (
        &["authentication error", "Authentication failed", "mechanism handshake failed"],
        "the broker refused the login",
        "Check the user, the password and `sasl.mechanism` in `client_config`.",
    ),
    (
        &["SSL handshake failed", "in state SSL_HANDSHAKE", "PLAINTEXT broker listener"],
        "the TLS handshake failed, as it does on a plaintext port",
        "Make `security.protocol` in `client_config` fit the listener.",
    ),
    (
        &["SSL listener", "Disconnected"],
        "the broker hung up, as it does if it wants TLS or a login",
        "Set `client_config` to the cluster's client.properties, with the listener's `security.protocol`.",
    ),
];

/// A broker that is going down can show the later ones too.
pub const SURE_SIGNS: usize = 4;

/// The rank of the first sign that the complaint shows.
pub fn rank(complaint: &str) -> Option<usize> {
    SIGNS.iter().position(|(words, ..)| words.iter().any(|words| complaint.contains(words)))
}

/// Whether the brokers have answered this client before.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Contact {
    First,
    Later,
}

pub fn denies_group(complaint: &str) -> bool {
    complaint.contains("Group authorization failed")
}

/// The cause and the remedy.
pub fn of(complaint: &str, contact: Contact) -> Option<(&'static str, &'static str)> {
    rank(complaint)
        .filter(|rank| contact == Contact::First || *rank < SURE_SIGNS)
        .map(|rank| (SIGNS[rank].1, SIGNS[rank].2))
}

pub fn is_denied(code: Option<Code>) -> bool {
    matches!(code, Some(Code::TopicAuthorizationFailed | Code::GroupAuthorizationFailed))
}

/// `resource` is as in `topic pay-notify`.
pub fn denied(right: &str, resource: &str) -> Error {
    Error::refused(
        format!("this client has no {right} right on {resource}"),
        format!("Grant it with kafka-acls --add --operation {right}, then run the same command again."),
    )
}
