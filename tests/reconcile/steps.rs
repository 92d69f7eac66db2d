//! What the controller's reads, and its writes of Secrets, classes and plans, do to the cluster.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::json;
use service_catalog::{
    api::{Key, Kind, StoredObject, binding_id, field_manager},
    proof::CrdHistory,
    reconcile::{
        Action, Change, Fact, Need, SecretChange, SecretContent,
        cache::{self, Binding, Refs, Secret, SecretName},
        objects,
    },
};

use crate::cluster::{Cluster, stored, to_value};

impl Cluster {
    pub fn read(&self, subject: &Key, need: &Need) -> Fact {
        let objects = &self.objects;
        let of_kind = |kind| {
            objects
                .iter()
                .filter(move |(key, _)| key.kind == kind)
                .map(|(key, object)| (key, stored(object)))
        };
        match need {
            Need::Object(key) => {
                Fact::Object(key.clone(), objects.get(key).map(|object| stored(object).into()))
            }
            Need::Secret(name) => {
                Fact::Secret(name.clone(), Ok(self.secrets.get(name).cloned()).into())
            }
            Need::Namespace => Fact::Namespace(Ok("team-uid".into())),
            Need::Login(broker) => {
                let auth = broker.auth.as_ref().unwrap();
                Fact::Login(
                    broker.key.clone(),
                    auth.login(self.secrets.get(&auth.secret)).map(Some),
                )
            }
            Need::Bindings => {
                let bindings =
                    of_kind(Kind::BINDING).map(|(key, object)| (key.clone(), Binding::of(&object)));
                Fact::Bindings(
                    bindings.filter(|(_, binding)| binding.instance == *subject).collect(),
                )
            }
            Need::Instances(entries) => {
                let refs = of_kind(Kind::INSTANCE).filter_map(|(_, object)| Refs::of(&object));
                Fact::Instances(
                    refs.filter(|refs| refs.keys().any(|key| entries.contains(key))).count(),
                )
            }
            Need::CrdHistory => Fact::CrdHistory(CrdHistory {
                is_being_removed: self.is_being_removed,
                last_created: Some(self.crds_created.unix_timestamp()),
            }),
        }
    }

    /// Holds in every test: only the binding's own Secret changes.
    pub fn change_secret(
        &mut self,
        binding: &StoredObject,
        name: &SecretName,
        change: &SecretChange,
    ) -> Result<Option<Box<Secret>>, String> {
        let owner = OwnerReference {
            kind: Kind::BINDING.name().into(),
            name: binding.metadata.name.clone().unwrap(),
            uid: binding.metadata.uid.clone().unwrap(),
            ..OwnerReference::default()
        };
        let is_own = |secret: &Secret| secret.controller.as_ref() == Some(&owner);
        let filled = |mut secret: Secret, content: &SecretContent| {
            secret.data = content.data.clone().unwrap_or(secret.data);
            content.change_keys(&mut secret.labels, &mut secret.annotations);
            secret
        };
        let secret = match (change, self.secrets.get(name).cloned()) {
            (SecretChange::Create { content, .. }, None) => filled(self.new_secret(), content),
            (SecretChange::Update { uid, content }, Some(old)) if *uid == old.uid => {
                assert!(is_own(&old), "a foreign Secret is changed");
                filled(old, content)
            }
            (SecretChange::TakeBack { version }, Some(old)) if *version == old.version => {
                let is_marked =
                    binding_id::are_related(old.binding_id().unwrap(), &binding.external_id());
                assert!(is_marked, "a foreign Secret is taken");
                old
            }
            (SecretChange::Delete { uid, .. }, old) => {
                if let Some(old) = old.filter(|old| *uid == old.uid) {
                    assert!(is_own(&old), "a foreign Secret is deleted");
                    self.secrets.remove(name);
                }
                return Ok(None);
            }
            _ => return Err("the Secret has changed meanwhile".into()),
        };
        let version = format!("{}+", secret.version);
        let secret = Secret { controller: Some(owner), version, ..secret };
        self.secrets.insert(name.clone(), secret.clone());
        Ok(Some(secret.into()))
    }

    /// An empty Secret that is created now.
    pub fn new_secret(&self) -> Secret {
        let uid = format!("secret-{}", self.writes);
        Secret {
            version: uid.clone(),
            uid,
            created: Some(self.now.unix_timestamp()),
            ..Secret::default()
        }
    }

    pub fn change_offering(
        &mut self,
        broker: &cache::Broker,
        change: &Change,
    ) -> Result<(), String> {
        let key = &change.key;
        if let Action::Write { entry, class, .. } = &change.action {
            let object = match self.objects.get(key) {
                None => Some(objects::created(key, entry, class.as_ref(), broker)),
                Some(object) => {
                    objects::updated(key, &stored(object), entry, class.as_ref(), broker)?
                }
            };
            self.rules.field_manager = field_manager::RELIST;
            let written = object.map(|object| self.write(to_value(&object))).transpose();
            self.rules.field_manager = "";
            written?;
        }
        match change.action {
            Action::Delete => self.delete(key),
            _ => {
                let is_removed = matches!(change.action, Action::MarkRemoved);
                self.write_status(key, json!({"removedFromBrokerCatalog": is_removed}));
            }
        }
        Ok(())
    }
}
