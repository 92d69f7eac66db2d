//! Doing something to every object of a resource, a page at a time.

use kube::{ResourceExt, api::ApiResource};

use crate::{
    api::StoredObject,
    k8s::{Collection, Error, RetryingClient},
    tools::{progress, report::Report},
};

/// A resource in one version.
#[derive(Clone)]
pub struct Resource {
    /// As the report shows it.
    pub name: String,
    pub api: ApiResource,
}

impl Resource {
    /// The collection that an object is in.
    pub fn collection_of(&self, object: &StoredObject) -> Collection {
        Collection::dynamic(&self.api, &object.namespace().unwrap_or_default())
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
    step: impl AsyncFn(&StoredObject) -> anyhow::Result<Step>,
    report: &mut Report,
) -> Result<(), Error> {
    let bar = progress::bar(&resource.name, None);
    let mut pages = Collection::dynamic(&resource.api, "").all().metadata_only();
    while !pages.is_finished() {
        // If the list expires it goes on in a newer snapshot. What was written since needs nothing.
        let mut objects = Vec::new();
        api.next_page(&mut pages, |object| objects.push(StoredObject::metadata_of(object))).await?;
        let objects: Vec<_> =
            objects.iter().map(Option::as_ref).collect::<Option<_>>().ok_or(Error::Malformed)?;
        for (object, result) in progress::each_on(&bar, &objects, &step).await {
            match result {
                Ok(Step::Nothing) => {}
                Ok(Step::Counted(column)) => report.count(&resource.name, column, 1),
                Err(error) => {
                    let namespace =
                        object.namespace().map(|namespace| namespace + "/").unwrap_or_default();
                    report.count(&resource.name, "failed", 1);
                    report.error(
                        format!("{} {namespace}{}", resource.name, object.name_any()),
                        error,
                    );
                }
            }
        }
    }
    Ok(())
}
