//! What rules know about the cluster.
//!
//! A rule never waits. If it asks something that only the API server can answer, the question is
//! noted as a [`Need`] and the rule learns nothing. Whoever runs the rules then fetches the
//! answers and runs them again. Most reviews need nothing and run once.

use std::{cell::RefCell, future, sync::Arc};

use futures::FutureExt;

use crate::{
    admission::{
        index::{Coverage, Index, InstanceOrBinding, Offering},
        json_schema::{Cache, Schema},
        policy::Labels,
    },
    api::{AnyKind, Choice, Kind, Permission, Purpose, Scope, Style, Tier, labels},
};

/// A question for the API server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Need {
    /// Whether the requester has a permission.
    Access(Permission),
    /// The objects of a kind that match, in a namespace if the kind has one.
    Objects { kind: AnyKind, namespace: String, filter: Filter },
    /// How many objects in a namespace are protected from deletion.
    Protected(String),
    /// One of a plan's schemas, compiled.
    Schema(SchemaNeed),
}

/// Which schema is needed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SchemaNeed {
    pub kind: Kind,
    pub namespace: String,
    pub plan: String,
    pub purpose: Purpose,
    /// The hash of the schema's text, under which the cache may hold it by now.
    pub digest: u64,
}

impl Need {
    /// The sort of question, for logs and metrics.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Access(_) => "access",
            Self::Objects { kind, .. } => kind.plural(),
            Self::Protected(_) => "protected",
            Self::Schema(_) => "schema",
        }
    }
}

/// Which objects to read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Filter {
    All,
    /// All instances, in a state that has every change up to this resource version.
    AllAsOf(u64),
    Name(String),
    /// A label selector on a filter label.
    Label(String),
}

/// The API server's answer to a [`Need`].
pub enum Answer {
    Access(bool),
    Objects(Index),
    Count(usize),
    Schema(Option<Arc<Schema>>),
    /// Why there is no answer, in words for the user.
    Failed(String),
}

/// Why a fact is not known.
#[derive(Debug)]
pub enum Unknown {
    /// It has not been fetched, so the rule must not conclude anything.
    Pending,
    /// Fetching it failed.
    Failed(String),
}

/// Where to look.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The cache, which may lag.
    Cache,
    /// The API server.
    Live,
}

/// Runs a check on the cache and, if it would deny, once more on live data.
pub fn confirmed<T, Denial>(
    check: impl Fn(Source) -> Result<Result<T, Denial>, Unknown>,
) -> Result<Result<T, Denial>, Unknown> {
    match check(Source::Cache)? {
        Ok(passed) => Ok(Ok(passed)),
        Err(_) => check(Source::Live),
    }
}

/// Runs `rules` until they need nothing more, and returns their last result.
///
/// `fetch` gets the open needs and the result so far. A need that it does not answer stays open and
/// leads to no finding.
pub async fn with_lookups<T, Answers: Future<Output = Vec<(Need, Answer)>>>(
    index: &Index,
    schemas: &Cache,
    rules: impl Fn(&Facts<'_>) -> T,
    mut fetch: impl FnMut(Vec<Need>, &T) -> Answers,
) -> T {
    let mut answers = Vec::new();
    loop {
        let (result, needs) = {
            let facts = Facts::new(index, schemas, &answers);
            (rules(&facts), facts.into_needs())
        };
        if needs.is_empty() {
            return result;
        }
        let fetched = fetch(needs, &result).await;
        if fetched.is_empty() {
            return result;
        }
        answers.extend(fetched);
    }
}

/// [`with_lookups`] for a caller whose answers take no waiting.
pub fn with_answers<T>(
    index: &Index,
    schemas: &Cache,
    rules: impl Fn(&Facts<'_>) -> T,
    mut answer: impl FnMut(&Need) -> Option<Answer>,
) -> T {
    let fetch = |needs: Vec<Need>, _: &T| {
        let answered =
            needs.into_iter().filter_map(|need| answer(&need).map(|answer| (need, answer)));
        future::ready(answered.collect())
    };
    with_lookups(index, schemas, rules, fetch)
        .now_or_never()
        .expect("every answer is ready at once")
}

/// The cache, and the answers fetched so far for one review.
pub struct Facts<'f> {
    index: &'f Index,
    schemas: &'f Cache,
    answers: &'f [(Need, Answer)],
    needs: RefCell<Vec<Need>>,
}

impl<'f> Facts<'f> {
    /// Facts with no open question yet.
    pub fn new(index: &'f Index, schemas: &'f Cache, answers: &'f [(Need, Answer)]) -> Self {
        Self { index, schemas, answers, needs: RefCell::default() }
    }

    /// The questions that rules asked and that have no answer yet.
    pub fn into_needs(self) -> Vec<Need> {
        self.needs.into_inner()
    }

    /// The cache, if it holds these kinds. Warnings rely on it alone, and cause no lookup.
    pub fn cached(&self, kinds: &[Kind]) -> Option<&'f Index> {
        kinds.iter().all(|&kind| self.index.coverage(kind) != Coverage::None).then_some(self.index)
    }

    /// Whether the requester has a permission. The verdict is never kept beyond this review.
    pub fn may(&self, permission: Permission) -> Result<bool, Unknown> {
        Ok(matches!(self.ask(Need::Access(permission))?, Answer::Access(true)))
    }

    /// The classes that a selector matches.
    pub fn classes(
        &self,
        source: Source,
        scope: Scope,
        namespace: &str,
        style: Style,
        value: &str,
    ) -> Result<Vec<&'f Offering>, Unknown> {
        let filter = || match style {
            Style::ExternalName => Filter::Label(labels::selector("externalName", value)),
            Style::ExternalId => Filter::Label(labels::selector("externalID", value)),
            Style::Name => Filter::Name(value.to_owned()),
        };
        Ok(self
            .view(source, Tier::Class.kind(scope), namespace, filter)?
            .classes(scope, namespace, style, value))
    }

    /// The plans of a class.
    pub fn plans(
        &self,
        source: Source,
        scope: Scope,
        namespace: &str,
        class: &str,
    ) -> Result<Vec<&'f Offering>, Unknown> {
        Ok(self
            .with_plans(source, scope, namespace, class)?
            .plans(scope, namespace, class)
            .collect())
    }

    /// The class of a choice, if it matches just one, and its plan if that exists.
    pub fn chosen(
        &self,
        source: Source,
        namespace: &str,
        choice: Choice<'_>,
    ) -> Result<Option<(&'f Offering, Option<&'f Offering>)>, Unknown> {
        let Choice { scope, class: (class_style, class), plan: (plan_style, plan) } = choice;
        let [class] = self.classes(source, scope, namespace, class_style, class)?[..] else {
            return Ok(None);
        };
        let plans = self.with_plans(source, scope, namespace, &class.name)?;
        Ok(Some((class, plans.plan(scope, namespace, &class.name, plan_style, plan))))
    }

    /// An index that has every policy.
    pub fn with_policies(&self) -> Result<&'f Index, Unknown> {
        self.view(Source::Cache, AnyKind::Policy, "", || Filter::All)
    }

    /// A namespace's labels, unless it does not exist. One that is not cached may be new.
    pub fn labels(&self, source: Source, namespace: &str) -> Result<Option<&'f Labels>, Unknown> {
        let filter = || Filter::Name(namespace.to_owned());
        match self.view(source, AnyKind::Namespace, "", filter)?.labels(namespace) {
            None => Ok(self.read(AnyKind::Namespace, "", filter())?.labels(namespace)),
            found => Ok(found),
        }
    }

    /// An index that has every instance of a namespace. With `as_of`, a cache that has reached that
    /// resource version counts as live.
    pub fn with_instances(
        &self,
        source: Source,
        namespace: &str,
        as_of: Option<u64>,
    ) -> Result<&'f Index, Unknown> {
        self.view(source, Kind::INSTANCE, namespace, || as_of.map_or(Filter::All, Filter::AllAsOf))
    }

    /// How many objects in a namespace are protected from deletion. If the API server does not say,
    /// the cache does.
    pub fn count_protected(&self, namespace: &str) -> Option<usize> {
        match self.ask(Need::Protected(namespace.to_owned())) {
            Ok(Answer::Count(count)) => Some(*count),
            Err(Unknown::Pending) => None,
            _ => Some(self.index.count_protected(namespace)),
        }
    }

    /// One of a plan's schemas, if it has that one.
    pub fn schema(
        &self,
        scope: Scope,
        namespace: &str,
        plan: &Offering,
        purpose: Purpose,
    ) -> Result<Option<Arc<Schema>>, Unknown> {
        let Some(digest) = plan.schema(purpose) else { return Ok(None) };
        if let Some(schema) = self.schemas.get(digest) {
            return Ok(Some(schema));
        }
        let kind = Tier::Plan.kind(scope);
        let namespace = kind.namespace_for(namespace).to_owned();
        let plan = plan.name.to_string();
        let need = Need::Schema(SchemaNeed { kind, namespace, plan, purpose, digest });
        Ok(if let Answer::Schema(schema) = self.ask(need)? { schema.clone() } else { None })
    }

    fn with_plans(
        &self,
        source: Source,
        scope: Scope,
        namespace: &str,
        class: &str,
    ) -> Result<&'f Index, Unknown> {
        let filter = || {
            Filter::Label(labels::selector(
                &format!("{}.name", scope.ref_field(Tier::Class)),
                class,
            ))
        };
        self.view(source, Tier::Plan.kind(scope), namespace, filter)
    }

    /// An index that has the named object if it exists.
    pub fn with_object(
        &self,
        source: Source,
        kind: Kind,
        namespace: &str,
        name: &str,
    ) -> Result<&'f Index, Unknown> {
        self.view(source, kind, namespace, || Filter::Name(name.to_owned()))
    }

    /// An instance.
    pub fn instance(
        &self,
        source: Source,
        namespace: &str,
        name: &str,
    ) -> Result<Option<&'f InstanceOrBinding>, Unknown> {
        Ok(self.with_object(source, Kind::INSTANCE, namespace, name)?.instance(namespace, name))
    }

    fn view(
        &self,
        source: Source,
        kind: impl Into<AnyKind>,
        namespace: &str,
        filter: impl FnOnce() -> Filter,
    ) -> Result<&'f Index, Unknown> {
        let kind = kind.into();
        match (self.index.coverage(kind), source) {
            (Coverage::Complete, _) | (Coverage::Cached, Source::Cache) => Ok(self.index),
            _ => self.read(kind, namespace, filter()),
        }
    }

    fn read(&self, kind: AnyKind, namespace: &str, filter: Filter) -> Result<&'f Index, Unknown> {
        let namespace =
            if let AnyKind::Catalog(kind) = kind { kind.namespace_for(namespace) } else { "" };
        match self.ask(Need::Objects { kind, namespace: namespace.to_owned(), filter })? {
            Answer::Objects(index) => Ok(index),
            _ => Err(Unknown::Failed("the answer does not fit the question".into())),
        }
    }

    fn ask(&self, need: Need) -> Result<&'f Answer, Unknown> {
        match self.answers.iter().find(|(asked, _)| *asked == need) {
            Some((_, Answer::Failed(why))) => Err(Unknown::Failed(why.clone())),
            Some((_, answer)) => Ok(answer),
            None => {
                let mut needs = self.needs.borrow_mut();
                if !needs.contains(&need) {
                    needs.push(need);
                }
                Err(Unknown::Pending)
            }
        }
    }
}
