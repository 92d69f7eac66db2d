//! Finding the catalog's objects in files, folders and standard input.

use std::{
    collections::HashSet,
    fs,
    ops::Range,
    path::{Path, PathBuf},
    rc::Rc,
};

use serde_json::value::RawValue;

use super::{Search, Severity};
use crate::{
    admission::{Cause, Finding},
    api::{API_VERSION, AnyKind, GROUP, Kind, conversion::Version, policy},
    syntax::{
        Quoted, did_you_mean,
        json::{Node, Tree, Type},
        nearest,
    },
    tools::lists::Typed,
    yaml::{self, Document, files},
};

/// A file's name and text.
pub struct Source {
    pub name: String,
    pub text: String,
}

/// An object that is, or was meant to be, one of the catalog's.
pub struct Manifest {
    /// Which of the sources it is in.
    pub source: usize,
    pub document: Rc<Document>,
    /// Where it is in the document's JSON.
    range: Range<usize>,
    pub version: Version,
    /// Or what is wrong with its `apiVersion` or `kind`.
    pub kind: Result<AnyKind, Finding>,
}

impl Manifest {
    /// The object, as a part of its document's JSON.
    pub fn json(&self) -> &RawValue {
        serde_json::from_str(&self.document.json.get()[self.range.clone()])
            .unwrap_or(RawValue::NULL)
    }
}

/// A part of the input that could not be checked.
pub struct Unread {
    pub source: usize,
    /// `None` for the whole file.
    pub at: Option<usize>,
    pub severity: Severity,
    pub message: String,
}

/// What paths are read for.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    ToCheck,
    /// What the cluster has. It may have nothing yet, so an empty `List` is enough.
    Catalog,
}

/// Everything that some paths hold.
pub struct Inputs {
    role: Role,
    pub sources: Vec<Source>,
    pub manifests: Vec<Manifest>,
    pub unread: Vec<Unread>,
    /// Documents of other kinds, and those that are not Kubernetes objects.
    pub skipped: usize,
    /// Files that are excluded, or are no manifests by themselves.
    pub skipped_files: usize,
    /// Whether the path that is being read has yielded anything, even an error.
    has_content: bool,
    seen: HashSet<PathBuf>,
}

impl Inputs {
    /// Reads files, folders and `-`. A file that is named twice is read once.
    pub fn read(paths: &[PathBuf], role: Role, search: &Search) -> Self {
        let mut inputs = Self {
            role,
            sources: Vec::new(),
            manifests: Vec::new(),
            unread: Vec::new(),
            skipped: 0,
            skipped_files: 0,
            has_content: false,
            seen: HashSet::new(),
        };
        for path in paths {
            inputs.has_content = false;
            let skipped = inputs.skipped;
            inputs.read_path(path, search);
            // A named file with other content, such as a chart's values, is no mistake.
            let has_other_content =
                role == Role::ToCheck && inputs.skipped > skipped && files::is_manifest(path);
            if !(inputs.has_content || has_other_content || search.are_changed_files) {
                inputs.fail(
                    path,
                    "there is no manifest in it: no object with an apiVersion and a kind".into(),
                );
            }
        }
        inputs
    }

    fn read_path(&mut self, path: &Path, search: &Search) {
        let found = files::below(path);
        let readable: Vec<_> = found.iter().flatten().map(PathBuf::as_path).collect();
        let fragments = search.passes_over(path, &readable);
        self.skipped_files += fragments.len();
        for file in &found {
            match file {
                Ok(file) if fragments.contains(&**file) => self.has_content = true,
                Ok(file) if self.seen.insert(fs::canonicalize(file).unwrap_or(file.clone())) => {
                    self.read_file(file)
                }
                Ok(_) => self.has_content = true,
                Err(error) if error.path().is_some_and(|path| search.excludes(path)) => {}
                Err(error) => {
                    let cause = error.io_error().map(ToString::to_string);
                    let cause =
                        cause.as_deref().unwrap_or("it is a link to a folder that holds it");
                    self.fail(error.path().unwrap_or(path), format!("cannot read it: {cause}"));
                }
            }
        }
    }

    fn fail(&mut self, path: &Path, message: String) {
        self.note_unread(None, Severity::Unusable, message);
        self.sources.push(Source { name: files::name(path), text: String::new() });
    }

    /// Notes something about the source that is being read.
    fn note_unread(&mut self, at: Option<usize>, severity: Severity, message: String) {
        self.has_content = true;
        self.unread.push(Unread { source: self.sources.len(), at, severity, message });
    }

    fn read_file(&mut self, path: &Path) {
        let text = match files::read(path) {
            Ok(text) => text,
            Err(error) => return self.fail(path, format!("{error:#}")),
        };
        for document in yaml::documents(&text) {
            match document.map(Rc::new) {
                Ok(document) => self.collect(&document, &Typed::new(&document.json)),
                Err(error) => self.note_unread(Some(error.at), Severity::Unusable, error.message),
            }
        }
        self.sources.push(Source { name: files::name(path), text });
    }

    fn collect(&mut self, document: &Rc<Document>, value: &Typed<'_>) {
        if let Some(items) = value.items() {
            self.has_content |= self.role == Role::Catalog;
            for item in items {
                if Type::of(item.json.get()) != Type::Object {
                    let at = document.origin_of(item.json.get()).start;
                    let message = "each item of a list must be an object".into();
                    return self.note_unread(Some(at), Severity::Unusable, message);
                }
                self.collect(document, &item);
            }
            return;
        }
        let Some(kind) = recognise(&value.api_version, &value.kind) else {
            return self.skip(document, value);
        };
        let json = value.json.get();
        let start = json.as_ptr().addr() - document.json.get().as_ptr().addr();
        self.has_content = true;
        self.manifests.push(Manifest {
            source: self.sources.len(),
            document: document.clone(),
            range: start..start + json.len(),
            version: Version::of(&value.api_version).unwrap_or(Version::V1beta1),
            kind,
        });
    }

    /// Counts a value of another kind, and says so if it has catalog objects inside it.
    fn skip(&mut self, document: &Document, value: &Typed<'_>) {
        let tree = value.json.get().contains(GROUP).then(|| Tree::new(value.json));
        let inner = tree.as_ref().and_then(|tree| find_catalog_object(tree.root()));
        let at = inner.map(|inner| document.origin_of(inner.json()).start);
        if at.is_some() && Type::of(value.json.get()) == Type::List {
            let message = "kubectl does not read a bare list: separate the objects with ---".into();
            return self.note_unread(at, Severity::Unusable, message);
        }
        if at.is_some() && self.role == Role::ToCheck {
            let message = "this document holds catalog objects, \
                which were not checked; render it and check the result";
            self.note_unread(at, Severity::Warning, message.into());
        }
        self.has_content |= !value.api_version.is_empty() && !value.kind.is_empty();
        self.skipped += 1;
    }
}

/// An owner reference also has an `apiVersion` and a `kind`, but no `metadata` or `spec`.
fn find_catalog_object(node: Node<'_>) -> Option<Node<'_>> {
    let api_version = node.get("apiVersion").and_then(Node::text);
    let is_ours = api_version.is_some_and(|api_version| api_version.starts_with(GROUP));
    if is_ours && node.get("metadata").or(node.get("spec")).is_some() {
        return Some(node);
    }
    node.items().find_map(find_catalog_object)
}

/// `None` for another project's object. Several have a kind called ServiceBinding.
fn recognise(api_version: &str, name: &str) -> Option<Result<AnyKind, Finding>> {
    let group = api_version.split('/').next().unwrap_or_default();
    let invalid = |field, message: String| Some(Err(Finding::new(field, Cause::Invalid, message)));
    match Kind::named(name) {
        Some(kind)
            if api_version == API_VERSION
                || (kind == Kind::INSTANCE && Version::of(api_version).is_some()) =>
        {
            Some(Ok(kind.into()))
        }
        Some(_) if !api_version.contains('/') || !nearest(group, [GROUP]).is_empty() => {
            invalid("apiVersion", format!("{}: must be {API_VERSION}", Quoted(api_version)))
        }
        None if (api_version, name) == ("v1", AnyKind::Namespace.name()) => {
            Some(Ok(AnyKind::Namespace))
        }
        None if name == AnyKind::Policy.name() && api_version == policy::API_VERSION => {
            Some(Ok(AnyKind::Policy))
        }
        None if name == AnyKind::Policy.name() && group.ends_with(GROUP) => invalid(
            "apiVersion",
            format!("{}: must be {}", Quoted(api_version), policy::API_VERSION),
        ),
        None if group == policy::GROUP => {
            invalid("kind", format!("{}: must be CatalogPolicy", Quoted(name)))
        }
        None if group == GROUP => {
            let hint = did_you_mean(name, Kind::ALL.map(Kind::name));
            invalid("kind", format!("{}: is not a kind of the catalog{hint}", Quoted(name)))
        }
        _ => None,
    }
}
