//! A queue pair's id, whose events the worker takes in from the first to the last.

use super::check;
use crate::connect::ConnectError;
use crate::provider::Route;
use crate::provider::rdma_core::cm::{Event, Id, Offer};
use crate::queue::WorkQueues;
use crate::route::Local;
use crate::worker::{Task, TaskHandle};
use crate::{Error, Instant, PostError, QueuePair};
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::RefCell;
use core::time::Duration;
use std::net::SocketAddr;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// It has yet to make its request, with this private data.
    Resolving(Vec<u8>),
    Connecting,
    Established,
    Disconnected,
    Failed(ConnectError),
}

pub(super) struct Session {
    pub task: TaskHandle,
    queues: Rc<WorkQueues>,
    local: Local,
    pub peer: SocketAddr,
    timeout: Duration,
    pub state: RefCell<State>,
}

pub(super) struct State {
    pub id: Id,
    pub stage: Stage,
    /// The peer's.
    pub private_data: Vec<u8>,
}

impl Session {
    pub fn new(
        queue: &QueuePair<'_>,
        peer: SocketAddr,
        state: State,
        deadline: Instant,
    ) -> Result<Rc<Self>, Error> {
        let worker = queue.worker().state();
        let (task, timeout) = (TaskHandle::new(worker), deadline - worker.now());
        task.watch(state.id.descriptor())?;
        task.set_timer(Some(deadline));
        let (queues, local) = (Rc::clone(queue.queues()), queue.local().clone());
        let session = Rc::new(Self { task, queues, local, peer, timeout, state: state.into() });
        session.task.bind(&session);
        Ok(session)
    }

    /// Makes the queue pair ready, with the route that the connection manager has found.
    fn connect_queue(&self, id: &Id) -> Result<Route, Error> {
        let route = self.local.adopt(id.route()?);
        if route.path.port != self.local.port() {
            let handle = self.queues.handle().ok_or(PostError::Failed)?;
            id.take_over(handle, self.queues.domain().device().info().atomics)?;
        }
        self.queues.connect(&route).map(|()| route)
    }

    fn check_device(&self, id: &Id) -> Result<(), Error> {
        super::check_device(
            self.queues.domain().device(),
            &id.port().unwrap_or_default().0,
            self.peer,
        )
    }

    pub fn accept(&self, private_data: &[u8]) -> Result<(), Error> {
        let id = &mut self.state.borrow_mut().id;
        self.check_device(id)?;
        let Route { initiator_depth, responder_depth, .. } = self.connect_queue(id)?;
        id.accept(Offer {
            qpn: self.queues.number(),
            depths: (initiator_depth, responder_depth),
            private_data,
        })
    }

    fn take_events(
        &self,
        State { id, stage, private_data }: &mut State,
    ) -> Result<(), ConnectError> {
        while let Some(event) = id.next_event()? {
            match (event, &*stage) {
                (_, Stage::Disconnected | Stage::Failed(_)) => {}
                (Event::AddressResolved, _) => {
                    self.check_device(id).and_then(|()| id.resolve_route(self.timeout))?
                }
                (Event::RouteResolved, Stage::Resolving(private_data)) => {
                    id.connect(Offer {
                        qpn: self.queues.number(),
                        depths: self.local.depths(),
                        private_data,
                    })?;
                    *stage = Stage::Connecting;
                }
                (Event::Response(theirs), _) => {
                    self.connect_queue(id)?;
                    id.establish()?;
                    (*stage, *private_data) = (Stage::Established, theirs);
                }
                (Event::Established, _) => *stage = Stage::Established,
                (Event::Disconnected | Event::DeviceRemoved, Stage::Established) => {
                    self.disconnect(id, stage)
                }
                (event, _) => check(event, self.peer)?,
            }
        }
        Ok(())
    }

    /// The connection manager stops no queue pair of ours, so the peer could still reach its memory.
    pub fn disconnect(&self, id: &mut Id, stage: &mut Stage) {
        *stage = Stage::Disconnected;
        // Either fails only if the device has gone, which ends the connection too.
        let _ = (self.queues.abort(), id.disconnect());
    }

    fn fail(&self, stage: &mut Stage, error: ConnectError) {
        *stage = Stage::Failed(error);
        let _ = self.queues.abort();
    }
}

impl Task for Session {
    fn run(&self) {
        let state = &mut *self.state.borrow_mut();
        let was_established = state.stage == Stage::Established;
        if let Err(error) = self.take_events(state) {
            self.fail(&mut state.stage, error);
        }
        if state.stage == Stage::Established && !was_established {
            self.task.set_timer(None);
            self.queues.readiness.announce();
        }
    }

    fn on_timer(&self, _: Instant) {
        self.run();
        let stage = &mut self.state.borrow_mut().stage;
        let awaited = match stage {
            Stage::Resolving(_) => "the address to resolve",
            Stage::Connecting => "the peer's connection manager",
            _ => return,
        };
        self.fail(stage, ConnectError::TimedOut { awaited, after: self.timeout });
    }
}
