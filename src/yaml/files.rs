//! Manifests on disk and on standard input.

use std::{
    fs::File,
    io,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, ensure};
use walkdir::WalkDir;

use crate::{yaml, yaml::Document};

const MAX_FILE: u64 = 128 << 20;

/// The path itself, or the YAML and JSON files below it that are not hidden.
pub fn below(path: &Path) -> Vec<Result<PathBuf, walkdir::Error>> {
    if path == "-" || !path.is_dir() {
        return vec![Ok(path.to_owned())];
    }
    let entries = WalkDir::new(path).sort_by_file_name().into_iter();
    let visible = entries.filter_entry(|entry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    });
    visible
        .map(|entry| entry.map(walkdir::DirEntry::into_path))
        .filter(|path| path.as_deref().map_or(true, is_manifest))
        .collect()
}

/// Whether it is a file with the ending of YAML or JSON.
pub fn is_manifest(path: &Path) -> bool {
    path.extension().is_some_and(|ending| {
        ["yaml", "yml", "json"].iter().any(|known| ending.eq_ignore_ascii_case(known))
    }) && path.is_file()
}

/// The text of a file, or of standard input for `-`.
pub fn read(path: &Path) -> anyhow::Result<String> {
    let reader: io::Result<Box<dyn Read>> = if path == "-" {
        Ok(Box::new(io::stdin()))
    } else {
        File::open(path).map(|file| Box::new(file) as _)
    };
    let mut bytes = Vec::new();
    let length = reader
        .and_then(|reader| reader.take(MAX_FILE + 1).read_to_end(&mut bytes))
        .context("cannot read it")?;
    ensure!(length as u64 <= MAX_FILE, "it is larger than {} MiB", MAX_FILE >> 20);
    Ok(yaml::decode(&bytes))
}

/// A file's text and its documents, or the first thing that is wrong with it.
pub fn parse(path: &Path) -> anyhow::Result<(String, Vec<Document>)> {
    let text = read(path).with_context(|| name(path))?;
    let documents = yaml::documents(&text).into_iter().collect::<Result<_, _>>();
    let line = |at| text.bytes().take(at).filter(|&byte| byte == b'\n').count() + 1;
    let documents =
        documents.map_err(|error| anyhow!("{}:{}: {error}", name(path), line(error.at)))?;
    Ok((text, documents))
}

/// A path as a message shows it.
pub fn name(path: &Path) -> String {
    if path == "-" {
        "<stdin>".into()
    } else {
        path.strip_prefix(".").ok().filter(|rest| *rest != "").unwrap_or(path).display().to_string()
    }
}
