//! A certificate authority for one launch. Only that jail trusts it, and its key is never stored.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::TlsAcceptor;

use crate::host::threads::locked;
use crate::net::Host;

const CACHE_LIMIT: usize = 256;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    acceptors: Mutex<HashMap<Host, TlsAcceptor>>,
}

/// Valid from yesterday for a year: Apple's verifier refuses much longer lives.
fn parameters(common_name: &str, names: Vec<String>) -> Result<CertificateParams> {
    const DAY: std::time::Duration = std::time::Duration::from_secs(86_400);
    let mut parameters = CertificateParams::new(names)?;
    parameters.distinguished_name.push(DnType::CommonName, common_name);
    let now = std::time::SystemTime::now();
    (parameters.not_before, parameters.not_after) = ((now - DAY).into(), (now + 365 * DAY).into());
    Ok(parameters)
}

impl Authority {
    pub fn new() -> Result<Authority> {
        let mut parameters = parameters("brig, for one launch", Vec::new())?;
        parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(Authority {
            issuer: CertifiedIssuer::self_signed(parameters, KeyPair::generate()?)?,
            acceptors: Mutex::default(),
        })
    }

    pub fn certificate_pem(&self) -> String {
        self.issuer.pem()
    }

    /// The server side of TLS under the name `host`.
    pub fn acceptor(&self, host: &Host) -> Result<TlsAcceptor> {
        let mut acceptors = locked(&self.acceptors);
        if let Some(known) = acceptors.get(host) {
            return Ok(known.clone());
        }
        let mut parameters = parameters("brig's broker", vec![host.to_string().trim_matches(['[', ']']).to_owned()])?;
        parameters.use_authority_key_identifier_extension = true;
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate()?;
        let certificate = parameters.signed_by(&key, &self.issuer)?;
        let config = rustls::ServerConfig::builder_with_provider(crate::net::crypto().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        if acceptors.len() >= CACHE_LIMIT {
            acceptors.clear();
        }
        Ok(acceptors.entry(host.clone()).or_insert(Arc::new(config).into()).clone())
    }
}

impl std::fmt::Debug for Authority {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Authority")
    }
}
