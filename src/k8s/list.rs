//! Listing in pages of bounded size. kube's pager limits only the number of objects in a page.

use http::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::api::ListParams;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Client, Collection, Error, client::decode};

/// One object can be a thousand times another's size. So the number of objects in a page follows
/// the sizes seen so far, and a page past `MAX_BYTES` is dropped and asked for again with fewer.
const AIMED_BYTES: usize = 512 << 10;
const MAX_BYTES: usize = 2 << 20;
const FIRST_COUNT: usize = 50;
const MAX_COUNT: usize = 500;
/// How often a list may expire before it is given up.
const MAX_EXPIRIES: usize = 100;

/// A list that is being read.
pub struct Pages {
    collection: Collection,
    params: ListParams,
    is_metadata_only: bool,
    is_from_cache: bool,
    /// How many objects to ask for next.
    count: usize,
    expiries: usize,
    is_finished: bool,
    resource_version: String,
}

/// One page as it arrived, and how many objects were asked for.
pub(super) struct Page {
    body: Vec<u8>,
    count: usize,
}

#[derive(Deserialize)]
pub(super) struct List<'a> {
    metadata: ListMeta,
    #[serde(borrow)]
    pub items: Option<Vec<&'a RawValue>>,
}

impl Collection {
    /// Starts a list of every object.
    pub fn all(&self) -> Pages {
        self.matching(ListParams::default())
    }

    /// Starts a list of the objects that match the selectors.
    pub fn matching(&self, params: ListParams) -> Pages {
        Pages {
            collection: self.clone(),
            params,
            is_metadata_only: false,
            is_from_cache: false,
            count: FIRST_COUNT,
            expiries: 0,
            is_finished: false,
            resource_version: String::new(),
        }
    }
}

impl Pages {
    /// Asks for only the metadata of each object.
    #[must_use]
    pub fn metadata_only(self) -> Self {
        Self { is_metadata_only: true, ..self }
    }

    /// Lets the API server answer from its cache, which may lag. Otherwise it may decode every stored
    /// object of the kind to apply a selector. The cache gives no pages, so a large list is still read live.
    #[must_use]
    pub fn cached(self) -> Self {
        Self { is_from_cache: true, ..self }
    }

    /// Whether the last page has been read.
    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    /// Reads the next page. After an error the same page can be asked for again.
    pub(super) async fn fetch(&self, client: &Client) -> Result<Page, Error> {
        let mut count = self.count;
        let mut is_from_cache = self.is_from_cache && self.params.continue_token.is_none();
        loop {
            let params = self.params.clone();
            let params =
                if is_from_cache { params.match_any() } else { params.limit(count as u32) };
            let requests = &self.collection.requests;
            let request = if self.is_metadata_only {
                requests.list_metadata(&params)
            } else {
                requests.list(&params)
            };
            match client
                .read(&self.collection.call(request), |bytes| count == 1 || bytes <= MAX_BYTES)
                .await
            {
                Err(Error::TooLarge) if is_from_cache => is_from_cache = false,
                Err(Error::TooLarge) => count = count.div_ceil(8),
                body => return Ok(Page { body: body?, count }),
            }
        }
    }

    /// Passes a page's objects to `each`, and moves on to the next page.
    pub(super) fn accept(&mut self, page: &Page, each: impl FnMut(&RawValue)) -> Result<(), Error> {
        let List { metadata, items } = decode(&page.body)?;
        let items = items.unwrap_or_default();
        self.count =
            (items.len() * AIMED_BYTES / page.body.len()).clamp(1, MAX_COUNT.min(page.count * 4));
        self.params.continue_token = metadata.continue_.filter(|token| !token.is_empty());
        self.is_finished = self.params.continue_token.is_none();
        self.resource_version = metadata.resource_version.unwrap_or_default();
        items.into_iter().for_each(each);
        Ok(())
    }

    /// If the error says that the list's snapshot has expired, goes on in a newer one and returns
    /// `true`. It goes on from the token in the error or, if there is none, from the start.
    pub(super) fn resume_after(&mut self, error: &Error) -> bool {
        let Error::Status { code: StatusCode::GONE, status, .. } = error else { return false };
        self.params.continue_token.clone_from(&status.metadata.continue_);
        self.expiries += 1;
        self.expiries <= MAX_EXPIRIES
    }
}

impl Client {
    /// A resource version that no write before now is later than.
    pub async fn latest_version(&self, collection: &Collection) -> Result<u64, Error> {
        let mut pages = Pages { count: 1, ..collection.all().metadata_only() };
        let page = pages.fetch(self).await?;
        pages.accept(&page, |_| {})?;
        pages.resource_version.parse().map_err(|_| Error::Malformed)
    }

    /// Whether a collection has any object.
    pub async fn has_any(&self, collection: &Collection) -> Result<bool, Error> {
        let mut pages = Pages { count: 1, ..collection.all().metadata_only() };
        let page = pages.fetch(self).await?;
        let mut has_any = false;
        pages.accept(&page, |_| has_any = true)?;
        Ok(has_any)
    }

    /// Passes each object of a list to `each`, and returns the version to watch from.
    pub async fn list(
        &self,
        mut pages: Pages,
        mut each: impl FnMut(&RawValue),
    ) -> Result<String, Error> {
        while !pages.is_finished {
            let page = pages.fetch(self).await?;
            pages.accept(&page, &mut each)?;
        }
        Ok(pages.resource_version)
    }
}
