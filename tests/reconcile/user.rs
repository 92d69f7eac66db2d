//! What a user does to the model, and sees of it. Objects are named as in [`Cluster::key`].
//!
//! [`Cluster::key`]: crate::cluster::Cluster::key

use std::time::Duration;

use serde_json::{Value, json};
use service_catalog::{
    osb::Method,
    reconcile::cache::{Secret, SecretName},
};

use crate::model::{Fate, MINUTE, Model};

pub fn secret_name(name: &str) -> SecretName {
    SecretName { namespace: "team".into(), name: name.into() }
}

/// An overlay that leaves the ID to the webhook.
pub const GENERATED: &str = "spec: {externalID: ''}";

pub fn on_delete(value: &str) -> String {
    format!("metadata: {{annotations: {{servicecatalog.k8s.io/on-delete: {value}}}}}")
}

/// An overlay that sets the pause or, with `null`, removes it.
pub fn paused(why: &str) -> String {
    format!("metadata: {{annotations: {{servicecatalog.k8s.io/paused: {why}}}}}")
}

impl Model {
    /// An instance or a binding gets its name as its ID, unless the overlay has another.
    pub fn try_create(&mut self, what: &str, overlay: &str) -> Result<Value, String> {
        let key = self.cluster.key(what);
        let mut object = self.cluster.rules.object(what.split('/').next().unwrap(), overlay);
        object["metadata"]["name"] = (*key.name).into();
        if !what.starts_with("broker") && object["spec"]["externalID"].is_null() {
            object["spec"]["externalID"] = (*key.name).into();
        }
        self.cluster.write(object)
    }

    #[track_caller]
    pub fn create(&mut self, what: &str, overlay: &str) -> &mut Self {
        self.try_create(what, overlay).unwrap();
        self
    }

    pub fn try_patch(&mut self, what: &str, overlay: &str) -> Result<Value, String> {
        let object = self.cluster.objects.get(&self.cluster.key(what)).ok_or("not found")?;
        self.cluster.write(self.cluster.rules.with(object, overlay))
    }

    #[track_caller]
    pub fn patch(&mut self, what: &str, overlay: &str) -> &mut Self {
        self.try_patch(what, overlay).unwrap();
        self
    }

    /// Changes a stored object past every rule, as an earlier release may have left it.
    pub fn force(&mut self, what: &str, overlay: &str) -> &mut Self {
        self.cluster.put(self.cluster.rules.with(self.get(what), overlay));
        self
    }

    pub fn delete(&mut self, what: &str) -> &mut Self {
        self.cluster.delete(&self.cluster.key(what));
        self
    }

    /// Takes an object away with no call to its broker, and returns it.
    pub fn lose(&mut self, what: &str) -> Value {
        let object = self.get(what).clone();
        self.force(what, "metadata: {finalizers: null}").delete(what);
        object
    }

    /// Creates an object from an export of it, as a backup tool does. Its status may follow.
    pub fn import(&mut self, export: &Value, has_status: bool) -> &mut Self {
        let mut manifest = export.clone();
        let set_by_the_server = json!({"status": null, "metadata": {
            "uid": null, "deletionTimestamp": null, "generation": null, "managedFields": null,
        }});
        json_patch::merge(&mut manifest, &set_by_the_server);
        if let Ok(mut created) = self.cluster.write(manifest)
            && has_status
        {
            created["spec"] = export["spec"].clone();
            created["status"] = export["status"].clone();
            created["metadata"]["generation"] = export["metadata"]["generation"].clone();
            self.cluster.put(created);
        }
        self
    }

    /// Stores a Secret that belongs to no binding.
    pub fn secret(&mut self, name: &str, key: &str, value: &str) -> &mut Self {
        let secret =
            Secret { data: [(key.into(), value.into())].into(), ..self.cluster.new_secret() };
        self.cluster.secrets.insert(secret_name(name), secret);
        self
    }

    /// The data in the Secret of the usual binding.
    pub fn credentials(&self) -> Value {
        let data = self.cluster.secrets[&secret_name("login")].data.iter();
        data.map(|(key, value)| (key.clone(), String::from_utf8(value.clone()).unwrap())).collect()
    }

    /// Makes a pass that dies right after its first call, and starts the controller again.
    pub fn crash_after_call(&mut self) -> &mut Self {
        let calls = self.broker.calls.len();
        while self.broker.calls.len() == calls {
            self.deliver(usize::MAX);
            let mut fate = |m: &mut Self| {
                if m.broker.calls.len() > calls { Fate::CrashBefore } else { Fate::Succeeds }
            };
            assert!(self.pass(MINUTE, &mut fate), "there is no call");
        }
        self
    }

    /// A provisioned instance, with the calls so far forgotten.
    pub fn provisioned(&mut self) -> &mut Self {
        self.create("instance", "").settle().expect("ProvisionInstance")
    }

    pub fn bound(&mut self) -> &mut Self {
        self.provisioned().create("binding", "").settle().expect("Bind")
    }

    /// A bound binding, at a broker that gives each its own password.
    pub fn bound_with(&mut self, spec: &str) -> &mut Self {
        self.broker.has_own_passwords = true;
        self.provisioned()
            .create("binding", &format!("spec: {{{spec}}}"))
            .run(Duration::ZERO)
            .expect("Bind")
    }

    pub fn ask_for_rotation(&mut self) -> &mut Self {
        let requests = self.get("binding")["spec"]["rotateRequests"].as_i64().unwrap_or(0) + 1;
        self.patch("binding", &format!("spec: {{rotateRequests: {requests}}}"))
    }

    /// The object, or null.
    pub fn get(&self, what: &str) -> &Value {
        self.cluster.objects.get(&self.cluster.key(what)).unwrap_or(&Value::Null)
    }

    /// The conditions as `Type=Status/Reason`, or `gone`. A `Stalled` that repeats `Failed` is left out.
    pub fn state(&self, what: &str) -> String {
        let object = self.get(what);
        let conditions = object["status"]["conditions"].as_array().into_iter().flatten();
        let has_failed = conditions.clone().any(|one| one["type"] == "Failed");
        let shown = conditions.filter(|one| !has_failed || one["type"] != "Stalled").map(|one| {
            format!("{}={}/{}", one["type"], one["status"], one["reason"]).replace('"', "")
        });
        if object.is_null() { "gone".into() } else { shown.collect::<Vec<_>>().join(" ") }
    }

    #[track_caller]
    pub fn is(&mut self, what: &str, state: &str) -> &mut Self {
        assert_eq!(self.state(what), state, "{}", self.get(what));
        self
    }

    #[track_caller]
    pub fn says(&mut self, what: &str, words: &str) -> &mut Self {
        let conditions = self.get(what)["status"]["conditions"].as_array().unwrap();
        let has_words = |one: &Value| one["message"].as_str().unwrap().contains(words);
        assert!(conditions.iter().any(has_words), "{conditions:#?}");
        self
    }

    /// The methods of the calls since this was last asked. One that is repeated is followed by `+`.
    pub fn calls(&mut self) -> String {
        let methods: Vec<Method> =
            self.broker.calls.drain(..).map(|(_, request)| request.method).collect();
        let runs = methods.chunk_by(|a, b| a == b);
        let runs = runs.map(|run| format!("{:?}{}", run[0], if run.len() > 1 { "+" } else { "" }));
        runs.collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    pub fn expect(&mut self, calls: &str) -> &mut Self {
        assert_eq!(self.calls(), calls, "{:#?}", self.events);
        self
    }

    /// The body of the last call.
    pub fn sent(&self) -> Value {
        serde_json::from_slice(self.broker.calls.last().unwrap().1.body.as_ref().unwrap()).unwrap()
    }

    #[track_caller]
    pub fn reported(&mut self, words: &str) -> &mut Self {
        assert!(self.events.iter().any(|event| event.contains(words)), "{:#?}", self.events);
        self
    }
}
