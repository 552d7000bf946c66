//! The clouds that serve the Messages API. The jail speaks to the broker as it would to a cloud, with a
//! placeholder. Here a request gets the real address, and the real token or signature.

pub mod aws;
pub mod azure;
pub mod google;
mod login;
mod names;
mod signature;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use hyper::Uri;
use reqwest::{Request, Url};

pub use self::login::{Credential, Source};
pub use self::names::{HAIKU, Names, Spelling};
use super::Secret;
use super::login::{add_key, add_token};
use crate::host::machine::Machine;
use crate::net::Outside;

/// The user's own part of a cloud.
pub trait Endpoints: Send + Sync {
    /// Where a request for this path goes. `None` if it is for another project, region or maker of models.
    fn locate(&self, uri: &Uri) -> Option<Destination>;
}

#[derive(Debug)]
pub struct Destination {
    pub url: Url,
    /// The region and the service that a signature for AWS names.
    scope: Option<(String, &'static str)>,
}

pub struct Cloud {
    pub endpoints: Box<dyn Endpoints>,
    pub names: Names,
    login: Arc<login::Renewing>,
}

impl Destination {
    fn below(base: &str, path: &str) -> Option<Destination> {
        Some(Destination { url: Url::parse(&format!("{}{path}", base.trim_end_matches('/'))).ok()?, scope: None })
    }
}

/// Whether a region, a project or a resource can be part of a host's name or of a path, and change nothing else.
pub fn is_label(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

/// The file or folder that a variable names.
fn path_in(machine: &Machine, variable: &str) -> Option<PathBuf> {
    machine.var(variable).map(|path| machine.absolute(Path::new(path), &machine.cwd))
}

impl Cloud {
    /// `find` is asked at each renewal, since the user may have logged in anew.
    pub fn new(
        endpoints: Box<dyn Endpoints>,
        names: Names,
        find: impl Fn() -> Result<Source> + Send + Sync + 'static,
    ) -> Cloud {
        Cloud { endpoints, names, login: Arc::new(login::Renewing::new(Box::new(find))) }
    }

    /// Adds the token or the signature to a request that is otherwise finished. Returns what a reply must not show.
    pub async fn authorize(
        &self,
        request: &mut Request,
        to: &Destination,
        outside: &Arc<Outside>,
    ) -> Result<Vec<Secret>> {
        Ok(match self.login.current(outside).await? {
            Credential::None => Vec::new(),
            Credential::ApiKey(key) => add_key(request, "x-api-key", key)?,
            Credential::Bearer(token) => add_token(request, token)?,
            Credential::Aws(keys) => {
                let (region, service) = to.scope.as_ref().context("AWS's keys sign only for AWS")?;
                let signature = signature::sign(request, &keys, region, service, jiff::Timestamp::now())?;
                [keys.id, keys.secret, signature].into_iter().chain(keys.token).collect()
            }
        })
    }

    /// The cloud did not accept the credential, so the next request looks for another.
    pub fn note_rejection(&self) {
        self.login.expire();
    }
}

impl fmt::Debug for Cloud {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Cloud")
    }
}
