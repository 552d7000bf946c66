//! AWS's Signature Version 4.

use anyhow::Result;
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Request, Url};
use ring::{digest, hmac};

use crate::model::Secret;

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
/// All but RFC 3986's unreserved characters.
pub const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Debug, Clone)]
pub struct Keys {
    pub id: Secret,
    pub secret: Secret,
    /// Temporary keys have one.
    pub token: Option<Secret>,
}

fn hex(bytes: impl AsRef<[u8]>) -> String {
    bytes.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn hash(bytes: &[u8]) -> String {
    hex(digest::digest(&digest::SHA256, bytes))
}

fn keyed_hash(key: Vec<u8>, text: &str) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().to_vec()
}

pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, ENCODED).to_string()
}

fn canonical_query(url: &Url) -> String {
    let mut pairs = Vec::from_iter(url.query_pairs().map(|(name, value)| (encode(&name), encode(&value))));
    pairs.sort();
    Vec::from_iter(pairs.iter().map(|(name, value)| format!("{name}={value}"))).join("&")
}

/// The headers that AWS wants signed, in order. A proxy may change the others.
fn signed_headers(request: &Request) -> Result<Vec<(&str, &str)>> {
    let is_signed = |name: &str| name == "host" || name.starts_with("content-") || name.starts_with("x-amz-");
    let signed = request.headers().iter().filter(|(name, _)| is_signed(name.as_str()));
    let mut signed = signed.map(|(name, value)| Ok((name.as_str(), value.to_str()?))).collect::<Result<Vec<_>>>()?;
    signed.sort();
    Ok(signed)
}

/// Adds the headers that make up a signature, and returns the signature itself.
pub fn sign(request: &mut Request, keys: &Keys, region: &str, service: &str, now: Timestamp) -> Result<Secret> {
    let (url, time) = (request.url().clone(), now.strftime("%Y%m%dT%H%M%SZ").to_string());
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    request.headers_mut().insert("host", format!("{}{port}", url.host_str().unwrap_or_default()).parse()?);
    request.headers_mut().insert("x-amz-date", time.parse()?);
    if let Some(token) = &keys.token {
        request.headers_mut().insert("x-amz-security-token", token.expose().parse()?);
    }

    let headers = signed_headers(request)?;
    let names = Vec::from_iter(headers.iter().map(|(name, _)| *name)).join(";");
    let canonical_request = [
        request.method().to_string(),
        // The path is encoded already, and every service but S3 wants it encoded again.
        Vec::from_iter(url.path().split('/').map(encode)).join("/"),
        canonical_query(&url),
        headers.iter().map(|(name, value)| format!("{name}:{value}\n")).collect(),
        names.clone(),
        hash(request.body().and_then(|body| body.as_bytes()).unwrap_or_default()),
    ];
    let scope = [&time[..8], region, service, "aws4_request"];
    let key = scope.into_iter().fold(format!("AWS4{}", keys.secret.expose()).into_bytes(), keyed_hash);
    let scope = scope.join("/");
    let to_sign = [ALGORITHM, &time, &scope, &hash(canonical_request.join("\n").as_bytes())].join("\n");
    let signature = hex(keyed_hash(key, &to_sign));

    let id = keys.id.expose();
    let header = format!("{ALGORITHM} Credential={id}/{scope}, SignedHeaders={names}, Signature={signature}");
    request.headers_mut().insert("authorization", header.parse()?);
    Secret::new(&signature, "the signature")
}

/// The expected values are those of AWS's signing test suite, as the crate aws-sigv4 1.8.0 has it.
#[cfg(test)]
mod tests {
    use super::*;

    const EXAMPLE: (&str, &str, &str) = ("us-east-1", "service", "2015-08-30T12:36:00Z");

    fn request(method: &str, url: &str) -> Request {
        Request::new(method.parse().unwrap(), url.parse().unwrap())
    }

    fn signed(mut request: Request, token: Option<&str>, (region, service, time): (&str, &str, &str)) -> String {
        let secret = |text: &str| Secret::new(text, "the test").unwrap();
        let (id, key) = (secret("AKIDEXAMPLE"), secret("wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY"));
        let keys = Keys { id, secret: key, token: token.map(secret) };
        sign(&mut request, &keys, region, service, time.parse().unwrap()).unwrap();
        request.headers()["authorization"].to_str().unwrap().to_owned()
    }

    #[test]
    fn get_vanilla() {
        assert_eq!(
            signed(request("GET", "https://example.amazonaws.com/"), None, EXAMPLE),
            "AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/20150830/us-east-1/service/aws4_request, \
             SignedHeaders=host;x-amz-date, Signature=5fa00fa31553b73ebf1942676e86291e8372ff2a2260956d9b8aae1d763fbf31"
        );
    }

    #[test]
    fn get_vanilla_query_order_key_case() {
        let header =
            signed(request("GET", "https://example.amazonaws.com/?Param2=value2&Param1=value1"), None, EXAMPLE);
        assert!(header.ends_with("=b97d918cfa904a5beff61c982a1b6f458b799221646efd99d3219ec94cdf2500"));
    }

    #[test]
    fn get_vanilla_with_session_token() {
        let token = "6e86291e8372ff2a2260956d9b8aae1d763fbf315fa00fa31553b73ebf194267";
        let header = signed(request("GET", "https://example.amazonaws.com/"), Some(token), EXAMPLE);
        assert!(header.ends_with("=07ec1639c89043aa0e3e2de82b96708f198cceab042d4a97044c66dd9f74e7f8"));
    }

    #[test]
    fn post_x_www_form_urlencoded() {
        let (mut post, body) = (request("POST", "https://example.amazonaws.com/"), "Param1=value1");
        *post.body_mut() = Some(body.into());
        for (name, value) in [
            ("content-type", "application/x-www-form-urlencoded"),
            ("content-length", "13"),
            ("x-amz-content-sha256", &hash(body.as_bytes())),
        ] {
            post.headers_mut().insert(name, value.parse().unwrap());
        }
        let header = signed(post, None, EXAMPLE);
        assert!(header.ends_with("=d3875051da38690788ef43de4db0d8f280229d82040bfac253562e56c3f20e0b"));
    }

    #[test]
    fn double_url_encode() {
        let function = encode("arn:aws:lambda:us-west-2:892717189312:function:my-rusty-fun");
        let url = format!("https://lambda.us-east-2.amazonaws.com/2015-03-31/functions/{function}/invocations");
        let header = signed(request("POST", &url), None, ("us-east-2", "lambda", "2021-05-11T15:40:45Z"));
        assert!(header.ends_with("=4b93abbcc68be32bd64c18e2c71150660ab4c29bbd6c32a383a7517a88fc1804"), "{header}");
    }
}
