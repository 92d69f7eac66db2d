use std::{
    io,
    net::{Shutdown, TcpListener, TcpStream},
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::ensure;
use parking_lot::Mutex;
use xtask::harness::{ControlPlane, Pod, eventually, free_port, http::Http};

use crate::fixture::binary;

/// Stands for a Service: each new connection goes to the next replica that was last seen ready.
pub struct Service(Arc<Mutex<Vec<(u16, Http, bool)>>>);

impl Service {
    pub fn start(port: u16) -> Self {
        let service = Self(Arc::default());
        let probed = Arc::downgrade(&service.0);
        let routed = Arc::downgrade(&service.0);
        thread::spawn(move || {
            while let Some(replicas) = probed.upgrade() {
                let probes: Vec<_> =
                    replicas.lock().iter().map(|(_, probes, _)| probes.clone()).collect();
                for (index, probes) in probes.iter().enumerate() {
                    let ready = probes.get("/healthz/ready").is_ok_and(|reply| reply.code == 200);
                    replicas.lock()[index].2 = ready;
                }
                thread::sleep(Duration::from_millis(200));
            }
        });
        let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
        thread::spawn(move || {
            for (count, client) in listener.incoming().flatten().enumerate() {
                let Some(replicas) = routed.upgrade() else { return };
                let ready: Vec<_> = replicas
                    .lock()
                    .iter()
                    .filter(|replica| replica.2)
                    .map(|replica| replica.0)
                    .collect();
                let Some(Ok(server)) = ready
                    .iter()
                    .cycle()
                    .nth(count)
                    .map(|&port| TcpStream::connect(("127.0.0.1", port)))
                else {
                    continue;
                };
                for (mut from, mut to) in
                    [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)]
                {
                    to.set_nodelay(true).unwrap();
                    thread::spawn(move || {
                        drop((io::copy(&mut from, &mut to), to.shutdown(Shutdown::Write)))
                    });
                }
            }
        });
        service
    }

    pub fn add(&self, plane: &ControlPlane) -> Pod {
        let pod = Pod::start(plane, binary(), free_port(), &[]).unwrap();
        self.0.lock().push((pod.port, pod.probes.clone(), false));
        pod
    }

    pub fn wait_for(&self, pod: &Pod) {
        pod.wait_until_ready().unwrap();
        eventually("it is an endpoint", || {
            ensure!(self.0.lock().iter().any(|replica| replica.0 == pod.port && replica.2));
            Ok(())
        })
        .unwrap();
    }
}
