//! A client of the Open Service Broker API. Nothing here knows about Kubernetes objects.
//!
//! A [`Request`] is data, a [`Client`] sends it, and an [`Outcome`] says what the answer means.

mod client;
mod outcome;
mod p521;
mod proxy;
mod reply;
mod request;
mod tls;

pub use self::{
    client::{Client, Endpoint, Login, Options},
    outcome::{Body, Outcome, Response, Room, Size, Verdict},
    reply::{ErrorCode, Reply},
    request::{Context, Method, Request, Target, Update},
    tls::Trust,
};
