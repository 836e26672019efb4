//! Java's key and trust stores, as PEM text that never touches the disk.

use std::path::Path;

use p12_keystore::{KeyStoreEntry, Pkcs12ImportPolicy};
use pem::Pem;

use super::load::read_bytes;
use crate::error::{Error, Result};

const JKS_MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];

#[derive(Default)]
pub(super) struct Store {
    /// The first private key, and its certificates.
    pub key: String,
    pub chain: String,
    trusted: String,
}

fn certificate(der: &[u8]) -> String {
    pem::encode(&Pem::new("CERTIFICATE", der))
}

pub(super) fn pem_parts(text: &[u8]) -> Result<Store, String> {
    let blocks = pem::parse_many(text).map_err(|_| "it is not whole")?;
    if blocks.is_empty() && !text.is_empty() {
        return Err("it has no BEGIN line".into());
    }
    let of = |tag: &str| blocks.iter().filter(|block| block.tag().ends_with(tag)).map(pem::encode).collect();
    Ok(Store { key: of("PRIVATE KEY"), chain: of("CERTIFICATE"), trusted: String::new() })
}

impl Store {
    /// Java too goes by a store's contents, whatever its `type` says.
    pub fn read(path: &Path, password: Option<&str>, key_password: Option<&str>) -> Result<Self> {
        let bytes = read_bytes(path)?;
        let store = match bytes.first() {
            _ if bytes.starts_with(&JKS_MAGIC) => {
                Self::from_jks(&bytes, password, key_password.or(password).unwrap_or_default())
            }
            Some(0x30) => Self::from_pkcs12(&bytes, password.unwrap_or_default()),
            _ => pem_parts(&bytes),
        };
        let store = store.and_then(|store| {
            if store.all_certificates().is_empty() { Err("it holds no certificate".into()) } else { Ok(store) }
        });
        store.map_err(|why| {
            Error::job(
                format!("cannot open {}: {why}", path.display()),
                "Check the store's password, and that it is JKS, PKCS#12 or PEM.",
            )
        })
    }

    pub fn all_certificates(&self) -> String {
        format!("{}{}", self.trusted, self.chain)
    }

    fn own(&mut self, key: &[u8], chain: impl Iterator<Item = String>) {
        if self.key.is_empty() {
            (self.key, self.chain) = (pem::encode(&Pem::new("PRIVATE KEY", key)), chain.collect());
        }
    }

    fn from_jks(bytes: &[u8], password: Option<&str>, key_password: &str) -> Result<Self, String> {
        let (mut read, mut store) = (jks::KeyStore::new(), Self::default());
        // Certificates are not encrypted, so Java reads them with no password, and skips the checksum.
        if let (Err(error), Some(_)) = (read.load(bytes, password.unwrap_or_default().as_bytes()), password) {
            return Err(format!("the password is wrong, or the file is damaged ({error})"));
        }
        let mut aliases = read.aliases();
        aliases.sort();
        for alias in aliases {
            match read.get_trusted_certificate_entry(&alias) {
                Ok(entry) => store.trusted += &certificate(&entry.certificate.content),
                Err(_) => {
                    let entry = read
                        .get_private_key_entry(&alias, key_password.as_bytes())
                        .map_err(|_| "the password of its key is wrong")?;
                    store
                        .own(&entry.private_key, entry.certificate_chain.iter().map(|link| certificate(&link.content)));
                }
            }
        }
        Ok(store)
    }

    fn from_pkcs12(bytes: &[u8], password: &str) -> Result<Self, String> {
        let read = p12_keystore::KeyStore::from_pkcs12(bytes, password, Pkcs12ImportPolicy::Relaxed);
        let mut store = Self::default();
        for (_, entry) in
            read.map_err(|error| format!("the password is wrong, or the file is damaged ({error})"))?.entries()
        {
            match entry {
                KeyStoreEntry::Certificate(trusted) => store.trusted += &certificate(trusted.as_der()),
                KeyStoreEntry::PrivateKeyChain(own) => {
                    store.own(own.key().as_der(), own.certs().iter().map(|link| certificate(link.as_der())))
                }
                KeyStoreEntry::Secret(_) => {}
            }
        }
        Ok(store)
    }
}
