//! Answering the rules' needs during an audit. What cannot be answered is noted, and fails nothing.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap},
};

use serde_json::value::RawValue;

use crate::{
    admission::{
        json_schema::Cache,
        rules::facts::{Answer, Need, SchemaNeed},
    },
    api::{Permission, UserInfo},
    k8s::{Collection, RetryingClient},
    syntax::digest,
};

pub struct Lookups<'l> {
    api: &'l RetryingClient,
    pub schemas: Cache,
    /// By a hash of the user and the permission. An error says why there is no answer.
    access: RefCell<HashMap<u64, Result<bool, String>>>,
    unchecked: RefCell<BTreeSet<String>>,
}

impl<'l> Lookups<'l> {
    pub fn new(api: &'l RetryingClient) -> Self {
        Self {
            api,
            schemas: Cache::default(),
            access: RefCell::default(),
            unchecked: RefCell::default(),
        }
    }

    /// The checks that could not be made since this was last asked.
    pub fn take_unchecked(&self) -> BTreeSet<String> {
        self.unchecked.take()
    }

    pub async fn answer(&self, needs: Vec<Need>, user: &UserInfo<'_>) -> Vec<(Need, Answer)> {
        let mut answers = Vec::new();
        for need in needs {
            let answer = match &need {
                Need::Access(permission) => self.may(user, permission).await.map(Answer::Access),
                Need::Schema(schema) => self.compile(schema).await,
                Need::Objects { .. } | Need::Protected(_) => None,
            };
            answers.extend(answer.map(|answer| (need, answer)));
        }
        answers
    }

    pub async fn may_choose_id(&self, user: &UserInfo<'_>) -> Option<bool> {
        Some(
            self.may(user, &Permission::of_catalog("externalids")).await?
                || self.may(user, &Permission::of_catalog("restores")).await?,
        )
    }

    /// Most users may read every Secret of their namespace, so one question serves for many.
    async fn may(&self, user: &UserInfo<'_>, permission: &Permission) -> Option<bool> {
        let for_any_name = Permission { name: String::new(), ..permission.clone() };
        let answer = match self.review(user, &for_any_name).await {
            Ok(false) => self.review(user, permission).await,
            answer => answer,
        };
        answer
            .map_err(|why| {
                self.unchecked.borrow_mut().insert(format!("the requester's permissions: {why}"))
            })
            .ok()
    }

    async fn review(&self, user: &UserInfo<'_>, permission: &Permission) -> Result<bool, String> {
        if user.username.is_empty() {
            return Err("no requester is recorded".into());
        }
        let key = digest((user, permission));
        if let Some(known) = self.access.borrow().get(&key) {
            return known.clone();
        }
        let answer = self.api.client.review_access(permission, user).await;
        let answer = answer.map_err(|error| format!("{} for an access review", error.summary()));
        self.access.borrow_mut().insert(key, answer.clone());
        answer
    }

    async fn compile(&self, need: &SchemaNeed) -> Option<Answer> {
        let call = Collection::catalog(need.kind, &need.namespace).get(&need.plan);
        let Ok(plan) = self.api.read::<Box<RawValue>>(call).await else {
            self.unchecked.borrow_mut().insert("the parameters: their plan cannot be read".into());
            return None;
        };
        Some(Answer::Schema(plan.and_then(|plan| self.schemas.of_plan(&plan, need.purpose))))
    }
}
