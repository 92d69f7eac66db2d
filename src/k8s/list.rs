//! Listing in pages of bounded size.

use http::{Request, header::ACCEPT};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Client, Error, decode, with_query};

/// The API server limits pages by count, and one object can be a thousand times another's size.
/// So the count follows the sizes seen, and a page past `MAX_BYTES` is dropped and asked for again.
const AIMED_BYTES: usize = 512 << 10;
const MAX_BYTES: usize = 2 << 20;
const FIRST_COUNT: usize = 50;
const MAX_COUNT: usize = 500;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ListMeta {
    pub r#continue: String,
    pub resource_version: String,
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: ListMeta,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

/// A list that is being read. After an error the same page can be asked for again.
pub struct Pages<'c> {
    client: &'c Client,
    url: String,
    accept: &'static str,
    count: usize,
    /// `None` after the last page.
    token: Option<String>,
    resource_version: String,
}

impl Pages<'_> {
    /// Asks for only the metadata of each object.
    #[must_use]
    pub fn metadata_only(self) -> Self {
        Self { accept: "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1", ..self }
    }

    /// Goes on from the token in a 410, or from the start if that is empty.
    pub fn resume(&mut self, token: String) {
        self.token = Some(token);
    }

    /// Passes each object of the next page to `each`. Returns `false` when there was none left.
    pub async fn next(&mut self, each: impl FnMut(&RawValue)) -> Result<bool, Error> {
        let Some(token) = &self.token else { return Ok(false) };
        let body = loop {
            let url =
                with_query(&self.url, &[("limit", &self.count.to_string()), ("continue", token)]);
            let limit = if self.count == 1 { usize::MAX } else { MAX_BYTES };
            match self
                .client
                .read(Request::get(url).header(ACCEPT, self.accept), Vec::new(), limit)
                .await
            {
                Err(Error::TooLarge) => self.count = self.count.div_ceil(8),
                other => break other?,
            }
        };
        let Page { metadata, items } = decode(&body)?;
        let items = items.unwrap_or_default();
        self.count =
            (items.len() * AIMED_BYTES / body.len()).clamp(1, MAX_COUNT.min(self.count * 4));
        self.token = Some(metadata.r#continue).filter(|token| !token.is_empty());
        self.resource_version = metadata.resource_version;
        items.into_iter().for_each(each);
        Ok(true)
    }
}

impl Client {
    /// Starts a list.
    pub fn pages(&self, url: &str) -> Pages<'_> {
        Pages {
            client: self,
            url: url.to_owned(),
            accept: "application/json",
            count: FIRST_COUNT,
            token: Some(String::new()),
            resource_version: String::new(),
        }
    }

    /// Passes each object of a list to `each`, and returns the version to watch from.
    pub async fn list(&self, url: &str, mut each: impl FnMut(&RawValue)) -> Result<String, Error> {
        let mut pages = self.pages(url);
        while pages.next(&mut each).await? {}
        Ok(pages.resource_version)
    }
}
