//! Finding the host's key as OpenAI's libraries do.

use anyhow::{Context, Result};
use hyper::header::{HeaderMap, HeaderName};

use super::{Chat, Responses};
use crate::host::machine::Machine;
use crate::model::{Login, Secret, Upstream, base_url};

pub const HOST: &str = "api.openai.com";
pub const API_KEY: &str = "OPENAI_API_KEY";
pub const BASE_URL: &str = "OPENAI_BASE_URL";
/// For the oracle and the judges.
pub const SMALL_MODEL: &str = "gpt-6-luna";
const HEADER_VARIABLES: [(&str, &str); 2] =
    [("openai-organization", "OPENAI_ORG_ID"), ("openai-project", "OPENAI_PROJECT_ID")];
/// A server on the user's own machine seldom wants one.
const NO_KEY: &str = "none";

pub fn login(machine: &Machine) -> Result<Upstream> {
    let given = machine.var(BASE_URL);
    let (url, target) = base_url(given.unwrap_or(&format!("https://{HOST}/v1")))
        .with_context(|| format!("{BASE_URL} is not an http:// or https:// URL; fix it or unset it"))?;
    let key = machine.var(API_KEY).or((url.host_str() != Some(HOST)).then_some(NO_KEY)).with_context(|| {
        format!("there is no key for OpenAI's API; set {API_KEY}, or {BASE_URL} for a server of your own")
    })?;
    let mut headers = HeaderMap::new();
    for (header, variable) in HEADER_VARIABLES {
        let Some(value) = machine.var(variable) else { continue };
        let value =
            value.trim().parse().with_context(|| format!("{variable} cannot go in a header; fix it or unset it"))?;
        headers.insert(HeaderName::from_static(header), value);
    }
    let login = Login::Bearer(Secret::new(key, API_KEY)?);
    Ok(Upstream { dialects: &[&Chat, &Responses], url, target, login, headers, answers_by_name: false })
}
