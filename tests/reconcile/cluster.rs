//! A model of the API server: objects with versions and finalizers, behind the webhook's rules.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use service_catalog::{
    admission::routes::Phase,
    api::{Concept, Kind, Scope, StoredObject},
    reconcile::{Key, Secret, SecretName},
};

use crate::world::{World, kind_of};

pub struct Cluster {
    pub rules: World,
    pub objects: BTreeMap<Key, Value>,
    pub secrets: BTreeMap<SecretName, Secret>,
    pub is_being_removed: bool,
    /// The changes that the controller's watches have yet to deliver.
    pub changes: Vec<(Key, Option<Value>)>,
    pub writes: usize,
}

pub fn key_of(object: &Value) -> Key {
    Key::new(kind_of(object), "team", object["metadata"]["name"].as_str().unwrap())
}

pub fn stored(object: &Value) -> StoredObject {
    serde_json::from_str(&object.to_string()).unwrap()
}

pub fn is_deleting(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

impl Cluster {
    pub fn new(scope: Scope) -> Self {
        Self {
            rules: World { grants: vec!["*"], ..World::new(scope) },
            objects: BTreeMap::new(),
            secrets: BTreeMap::new(),
            is_being_removed: false,
            changes: Vec::new(),
            writes: 0,
        }
    }

    /// Stores an object that no rule has seen. One whose deletion has nothing left to wait for goes.
    pub fn put(&mut self, mut object: Value) -> Value {
        let key = key_of(&object);
        self.writes += 1;
        // The rules look classes and plans up. Other objects are hidden from them, as in a race.
        if matches!(key.kind.concept, Concept::Class | Concept::Plan) {
            self.rules.add(object.clone());
        }
        object["metadata"]["resourceVersion"] = self.writes.to_string().into();
        let has_finalizers =
            object["metadata"]["finalizers"].as_array().is_some_and(|all| !all.is_empty());
        if is_deleting(&object) && !has_finalizers {
            self.objects.remove(&key);
            self.secrets.retain(|_, secret| {
                secret.controller.as_deref() != object["metadata"]["uid"].as_str()
            });
            self.changes.push((key, None));
        } else {
            self.objects.insert(key.clone(), object.clone());
            self.changes.push((key, Some(object.clone())));
        }
        object
    }

    /// Creates or updates an object. An error is the denial.
    pub fn write(&mut self, object: Value) -> Result<Value, String> {
        let old = self.objects.get(&key_of(&object));
        let mut written = self.rules.write(object, old);
        if written.response["allowed"] != true {
            return Err(written.message().into());
        }
        written.object["metadata"]["uid"] =
            old.map_or(json!(format!("uid-{}", self.writes)), |old| old["metadata"]["uid"].clone());
        Ok(self.put(written.object))
    }

    pub fn write_status(&mut self, key: &Key, status: Value) -> Value {
        let old = &self.objects[key];
        let mut new = old.clone();
        new["status"] = status;
        if key.kind.has_finalizer() {
            new = self.rules.review(Phase::Status, &new, Some(old)).admitted();
        }
        self.put(new)
    }

    pub fn delete(&mut self, key: &Key) {
        if let Some(mut object) =
            self.objects.get(key).filter(|object| !is_deleting(object)).cloned()
        {
            object["metadata"]["deletionTimestamp"] = "2027-01-01T00:00:00Z".into();
            object["metadata"]["generation"] =
                (object["metadata"]["generation"].as_i64().unwrap() + 1).into();
            self.put(object);
        }
    }

    /// The key of `broker`, `class`, `plan`, `instance` or `binding`, with a name after a slash if it
    /// is not the usual one.
    pub fn key(&self, what: &str) -> Key {
        let (what, name) =
            what.split_once('/').map_or((what, None), |(what, name)| (what, Some(name)));
        let of_scope = |concept| Kind { concept, scope: self.rules.scope };
        let (kind, usual) = match what {
            "broker" => (of_scope(Concept::Broker), "depot"),
            "class" => (of_scope(Concept::Class), "pg"),
            "plan" => (of_scope(Concept::Plan), "small"),
            "instance" => (Kind::INSTANCE, "db"),
            _ => (Kind::BINDING, "login"),
        };
        Key::new(kind, "team", name.unwrap_or(usual))
    }
}
