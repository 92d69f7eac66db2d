//! A model of a broker. It keeps what it is asked to make, and can misbehave in every way.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use serde_json::{Value, json};
use service_catalog::osb::{Method, Request, Response};

/// How to treat one call.
#[derive(Clone, Debug)]
pub enum Behaviour {
    AtOnce,
    /// In the background, for this many polls, and then with this result.
    Slowly {
        polls: u32,
        state: &'static str,
    },
    /// Answers this and does nothing.
    Says(u16, Value),
    Unreachable,
    /// The call times out, and a create reaches the broker this much later.
    Late(Duration),
    /// Does the work or not, and then fails.
    Fails {
        does_work: bool,
        how: Failure,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Failure {
    ServerError,
    Timeout,
    HangUp,
}

struct Job {
    method: Method,
    polls: u32,
    state: &'static str,
}

type StandIn = Box<dyn FnMut(&Request) -> Response>;

pub struct Broker {
    pub catalog: Value,
    /// The path of each instance and binding that exists.
    pub held: BTreeSet<String>,
    /// Those into which an application has written. A deletion destroys that.
    pub with_data: BTreeSet<String>,
    /// Whether it answers 409 to any PUT of what it holds already.
    pub refuses_repeats: bool,
    /// Whether each binding gets a password of its own.
    pub has_own_passwords: bool,
    /// The password of each that exists.
    pub passwords: BTreeMap<String, String>,
    /// What it says about the credentials of a bind.
    pub metadata: Value,
    /// The creates that are still on their way, and when each arrives.
    late: Vec<(Duration, Request)>,
    /// Those of which it has said that their creation failed, or left that open.
    pub in_doubt: BTreeSet<String>,
    jobs: BTreeMap<String, Job>,
    jobs_started: usize,
    /// For the next calls other than for the catalog. The last one stays.
    pub script: VecDeque<Behaviour>,
    pub calls: Vec<(Duration, Request)>,
    /// When a failed call has had the catalog fetched. Those fetches are not among the calls.
    pub checks: Vec<Duration>,
    /// If set, it answers every call in place of the script, also those for the catalog.
    pub stand_in: Option<StandIn>,
}

pub fn answer(code: u16, body: &Value) -> Response {
    Response::Answered { code, retry_after: None, body: Ok(body.to_string().into()) }
}

fn creates(method: Method) -> bool {
    matches!(method, Method::ProvisionInstance | Method::Bind)
}

impl Broker {
    pub fn new() -> Self {
        let plan = |name| json!({"id": name, "name": name, "description": "d"});
        let service = json!({
            "id": "pg", "name": "postgres", "description": "d", "plans": [plan("small"), plan("large")],
            "bindable": true, "plan_updateable": true, "bindings_retrievable": true,
        });
        Self {
            catalog: json!({"services": [service]}),
            held: BTreeSet::new(),
            with_data: BTreeSet::new(),
            refuses_repeats: false,
            has_own_passwords: false,
            passwords: BTreeMap::new(),
            metadata: Value::Null,
            late: Vec::new(),
            in_doubt: BTreeSet::new(),
            jobs: BTreeMap::new(),
            jobs_started: 0,
            script: [Behaviour::AtOnce].into(),
            calls: Vec::new(),
            checks: Vec::new(),
            stand_in: None,
        }
    }

    pub fn call(&mut self, request: &Request, uptime: Duration) -> Response {
        self.calls.push((uptime, request.clone()));
        self.receive_late_creates(uptime);
        if let Some(stand_in) = &mut self.stand_in {
            return stand_in(request);
        }
        if request.method == Method::GetCatalog {
            return answer(200, &self.catalog);
        }
        let behaviour = self.script[0].clone();
        if self.script.len() > 1 {
            self.script.pop_front();
        }
        let response = match behaviour {
            Behaviour::AtOnce => self.work(request, None),
            Behaviour::Slowly { polls, state } => {
                let job = Job { method: request.method, polls, state };
                self.work(request, Some(job).filter(|_| request.accepts_incomplete))
            }
            Behaviour::Says(code, body) => answer(code, &body),
            Behaviour::Unreachable => Response::NotConnected("refused".into()),
            Behaviour::Late(delay) => {
                self.late
                    .extend(creates(request.method).then(|| (uptime + delay, request.clone())));
                Response::TimedOut
            }
            Behaviour::Fails { does_work, how } => {
                if does_work {
                    self.work(request, None);
                }
                match how {
                    Failure::ServerError => answer(500, &json!({})),
                    Failure::Timeout => Response::TimedOut,
                    Failure::HangUp => Response::Broken("reset".into()),
                }
            }
        };
        let is_unclear = matches!(
            response,
            Response::TimedOut | Response::Broken(_) | Response::Answered { code: 500.., .. }
        );
        if is_unclear && creates(request.method) {
            self.in_doubt.insert(request.path.clone());
        }
        response
    }

    pub fn receive_late_creates(&mut self, uptime: Duration) {
        for (_, request) in Vec::from_iter(self.late.extract_if(.., |(at, _)| *at <= uptime)) {
            self.work(&request, None);
        }
    }

    fn work(&mut self, request: &Request, job: Option<Job>) -> Response {
        let path = request.path.trim_end_matches("/last_operation");
        let fresh = if self.has_own_passwords {
            format!("hush-{}", self.jobs_started)
        } else {
            "hush".into()
        };
        let password = self.passwords.get(path).cloned().unwrap_or(fresh);
        let made = json!({"credentials": {"password": password, "port": 5432}, "operation": "job", "metadata": self.metadata});
        let running = self.jobs.get(path).filter(|job| job.polls > 0).map(|job| job.method);
        match request.method {
            Method::PollLastOperation | Method::PollBindingLastOperation => self.poll(path),
            Method::GetBinding if self.held.contains(path) && running.is_none() => {
                answer(200, &made)
            }
            Method::GetBinding | Method::GetCatalog => answer(404, &json!({})),
            method if running == Some(method) => answer(202, &made),
            _ if running.is_some() => answer(422, &json!({"error": "ConcurrencyError"})),
            Method::DeprovisionInstance | Method::Unbind if !self.held.contains(path) => {
                answer(410, &json!({}))
            }
            method if creates(method) && self.refuses_repeats && self.held.contains(path) => {
                answer(409, &json!({}))
            }
            method => {
                if creates(method) {
                    self.held.insert(path.into());
                    self.passwords.insert(path.into(), password);
                }
                self.jobs_started += 1;
                let code = if job.is_some() { 202 } else { 200 };
                let job = job.unwrap_or(Job { method, polls: 0, state: "succeeded" });
                self.jobs.insert(path.into(), job);
                self.finish_if_due(path);
                answer(code, &made)
            }
        }
    }

    fn poll(&mut self, path: &str) -> Response {
        let Some(job) = self.jobs.get_mut(path) else { return answer(404, &json!({})) };
        job.polls = job.polls.saturating_sub(1);
        let state = if job.polls > 0 { "in progress" } else { job.state };
        self.finish_if_due(path);
        answer(200, &json!({"state": state}))
    }

    fn finish_if_due(&mut self, path: &str) {
        match self.jobs[path] {
            Job {
                polls: 0,
                state: "succeeded",
                method: Method::DeprovisionInstance | Method::Unbind,
            } => {
                self.held.remove(path);
                self.passwords.remove(path);
                self.with_data.remove(path);
            }
            Job { polls: 0, state: "failed", method: Method::ProvisionInstance | Method::Bind } => {
                self.in_doubt.insert(path.into());
            }
            _ => {}
        }
    }

    /// Time passes for what runs in the background, whether it is polled or not.
    pub fn tick(&mut self) {
        for path in Vec::from_iter(self.jobs.keys().cloned()) {
            self.poll(&path);
        }
    }
}
