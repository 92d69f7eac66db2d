//! Asking the API server what a user may do.

use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};

use super::{Client, Collection, Error};
use crate::api::{Permission, Text, UserInfo};

impl Client {
    /// Whether a user has a permission.
    pub async fn review_access(
        &self,
        permission: &Permission,
        user: &UserInfo<'_>,
    ) -> Result<bool, Error> {
        let some = |text: &str| Some(text.to_owned());
        let strings = |texts: &[Text<'_>]| texts.iter().map(|text| String::from(&**text)).collect();
        let attributes = ResourceAttributes {
            verb: some(permission.verb),
            group: some(permission.group),
            version: some(permission.version),
            resource: some(permission.resource),
            subresource: some(permission.subresource),
            namespace: some(&permission.namespace),
            name: some(&permission.name),
            ..ResourceAttributes::default()
        };
        let spec = SubjectAccessReviewSpec {
            user: some(&user.username),
            uid: some(&user.uid),
            groups: Some(strings(&user.groups)),
            extra: Some(
                user.extra
                    .0
                    .iter()
                    .map(|(key, values)| (String::from(&**key), strings(values)))
                    .collect(),
            ),
            resource_attributes: Some(attributes),
            non_resource_attributes: None,
        };
        let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
        let call = Collection::cluster::<SubjectAccessReview>().create(&review);
        let status =
            self.call::<SubjectAccessReview>(&call).await?.status.ok_or(Error::Malformed)?;
        // An authorizer that failed might have allowed it.
        let is_decided = status.allowed || status.denied == Some(true);
        match status.evaluation_error.filter(|error| !is_decided && !error.is_empty()) {
            Some(error) => Err(Error::AccessUndecided(error)),
            None => Ok(status.allowed),
        }
    }
}
