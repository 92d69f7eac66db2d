//! Doing something to every object of a resource, a page at a time.

use http::StatusCode;

use crate::{
    k8s::{Error, Metadata, RetryingClient, segment},
    tools::{report, report::Report},
};

/// How often a list may expire before the walk gives up.
const MAX_EXPIRIES: usize = 100;

/// A resource in one version.
#[derive(Clone, PartialEq)]
pub struct Resource {
    /// As the report shows it.
    pub name: String,
    pub api_version: String,
    pub plural: String,
}

impl Resource {
    fn url(&self, namespace: &str) -> String {
        let root = if self.api_version.contains('/') { "apis" } else { "api" };
        let place =
            if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
        format!("/{root}/{}{place}/{}", self.api_version, self.plural)
    }

    pub fn url_of(&self, object: &Metadata) -> String {
        format!("{}/{}", self.url(&object.namespace), segment(&object.name))
    }
}

/// What was done with an object.
pub enum Step {
    Nothing,
    /// Something to count in this column.
    Counted(&'static str),
}

/// Only metadata is listed, so no Secret's data passes through here.
pub async fn each(
    api: &RetryingClient,
    resource: &Resource,
    step: impl AsyncFn(&Metadata) -> Result<Step, Error>,
    report: &mut Report,
) -> Result<(), Error> {
    let (bar, mut pages, mut expiries) = (
        report::progress(&resource.name, None),
        api.client.pages(&resource.url("")).metadata_only(),
        0,
    );
    loop {
        let mut objects = Vec::new();
        match api.page(&mut pages, |object| objects.push(Metadata::of(object))).await {
            Ok(true) => {}
            Ok(false) => return Ok(()),
            // The snapshot is too old. Whatever has been written since needs nothing from us.
            Err(Error::Status { code: StatusCode::GONE, resume, .. })
                if expiries < MAX_EXPIRIES =>
            {
                pages.resume(resume);
                expiries += 1;
            }
            Err(error) => return Err(error),
        }
        let objects: Vec<_> =
            objects.iter().map(Option::as_ref).collect::<Option<_>>().ok_or(Error::Malformed)?;
        for (object, result) in report::each(&bar, &objects, &step).await {
            match result {
                Ok(Step::Nothing) => {}
                Ok(Step::Counted(column)) => report.count(&resource.name, column, 1),
                Err(error) => {
                    report.count(&resource.name, "failed", 1);
                    report.problem(
                        format!(
                            "{} {}",
                            resource.name,
                            [&*object.namespace, &object.name].join("/").trim_start_matches('/')
                        ),
                        error,
                    );
                }
            }
        }
    }
}
