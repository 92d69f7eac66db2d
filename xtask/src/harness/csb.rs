//! A strict model of how cloud-service-broker behaves, for tests.
//!
//! It provisions in the background and binds at once. After its own upgrade it does nothing for an
//! instance until that is upgraded too.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

/// A status code and a body.
pub type Answer = (u16, Value);

pub struct Csb {
    /// The maintenance version of every plan. Raising it is the broker's own upgrade.
    pub version: String,
    pub instances: BTreeMap<String, Instance>,
}

pub struct Instance {
    pub plan: String,
    pub version: String,
    pub parameters: Map<String, Value>,
    pub bindings: BTreeSet<String>,
    /// The polls that the last operation still takes.
    polls_left: u32,
    is_deleted: bool,
}

const PLANS: [&str; 2] = ["small", "large"];

fn error(code: u16, words: &str) -> Answer {
    (code, json!({"description": words}))
}

fn coded(code: &str) -> Answer {
    (422, json!({"error": code, "description": "the request cannot be carried out"}))
}

fn accepted() -> Answer {
    (202, json!({"operation": "tf"}))
}

fn version_in(object: &Value) -> Option<&str> {
    object["maintenance_info"]["version"].as_str()
}

impl Csb {
    pub fn new(version: &str) -> Self {
        Self { version: version.into(), instances: BTreeMap::new() }
    }

    fn catalog(&self) -> Value {
        let properties = json!({"region": {"type": "string", "prohibitUpdate": true}, "size": {"type": "integer"}});
        let schema = json!({"type": "object", "properties": properties});
        let plans = PLANS.map(|name| {
            json!({
                "id": name, "name": name, "description": "A plan", "maintenance_info": {"version": self.version},
                "schemas": {"service_instance": {"create": {"parameters": schema}, "update": {"parameters": null}}},
            })
        });
        json!({"services": [{
            "id": "pg", "name": "postgres", "description": "A service", "plans": plans, "bindable": true,
            "plan_updateable": true, "instances_retrievable": true, "bindings_retrievable": true,
        }]})
    }

    /// `body` is null if the call has none.
    pub fn answer(&mut self, verb: &str, path: &str, body: &Value) -> Answer {
        let parts: Vec<_> = path.split('/').skip(2).collect();
        let [_, id, ref rest @ ..] = parts[..] else { return (200, self.catalog()) };
        let present = self.version.clone();
        if version_in(body).is_some_and(|version| version != present) {
            return coded("MaintenanceInfoConflict");
        }
        if !body.is_null() && PLANS.iter().all(|plan| body["plan_id"] != *plan) {
            return error(500, "no such plan");
        }
        let Some(instance) = self.instances.get_mut(id) else {
            if verb != "PUT" || !rest.is_empty() {
                return (410, json!({}));
            }
            self.instances.insert(id.into(), Instance::new(body, present));
            return accepted();
        };
        match (verb, rest) {
            ("PUT", []) => (409, json!({})),
            ("PATCH" | "DELETE", []) if instance.polls_left > 0 => coded("ConcurrencyError"),
            ("PATCH", []) => instance.update(body, &present),
            ("GET", ["last_operation"]) if instance.polls_left > 1 => {
                instance.polls_left -= 1;
                (200, json!({"state": "in progress"}))
            }
            ("GET", ["last_operation"]) => {
                instance.polls_left = 0;
                self.instances.retain(|other, instance| other != id || !instance.is_deleted);
                (200, json!({"state": "succeeded"}))
            }
            ("GET", [_, binding]) if !instance.bindings.contains(*binding) => {
                error(404, "not found")
            }
            // It never hands credentials over again.
            ("GET", _) => (200, json!({"parameters": {}})),
            ("PUT", [_, binding]) if instance.bindings.contains(*binding) => (409, json!({})),
            ("DELETE", [_, binding]) if !instance.bindings.contains(*binding) => (410, json!({})),
            _ if instance.version != present => {
                error(500, "its state is older than the broker; upgrade the service")
            }
            ("PUT", [_, binding]) => {
                instance.bindings.insert((*binding).into());
                (201, json!({"credentials": {"password": "hush"}}))
            }
            ("DELETE", [_, binding]) => {
                instance.bindings.remove(*binding);
                (200, json!({}))
            }
            ("DELETE", []) => {
                instance.is_deleted = true;
                instance.begin()
            }
            _ => error(404, "not found"),
        }
    }
}

impl Instance {
    fn new(body: &Value, version: String) -> Self {
        Self {
            plan: body["plan_id"].as_str().unwrap_or_default().into(),
            version,
            parameters: body["parameters"].as_object().cloned().unwrap_or_default(),
            bindings: BTreeSet::new(),
            polls_left: 2,
            is_deleted: false,
        }
    }

    fn begin(&mut self) -> Answer {
        self.polls_left = 2;
        accepted()
    }

    /// It goes by what the request says of the past, and not by what it has stored.
    fn update(&mut self, body: &Value, present: &str) -> Answer {
        let parameters = body["parameters"].as_object().cloned().unwrap_or_default();
        let previous = &body["previous_values"];
        let changes = !parameters.is_empty() || body["plan_id"] != previous["plan_id"];
        if parameters.contains_key("region") {
            return error(400, "a parameter may not be updated");
        }
        match (version_in(previous) == Some(present), version_in(body)) {
            (false, None) => return coded("MaintenanceInfoConflict"),
            (false, Some(_)) if changes => {
                return error(422, "upgrade the instance before any update");
            }
            (false, Some(_)) => self.version = present.into(),
            (true, _) if self.version != present => return error(500, "upgrade the service"),
            (true, _) => {
                self.plan = body["plan_id"].as_str().unwrap_or_default().into();
                self.parameters.extend(parameters);
            }
        }
        self.begin()
    }
}
