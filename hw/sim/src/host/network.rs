//! The hosts whose cards share a fabric.

use std::fs::File;
use std::io;
use std::panic::resume_unwind;
use std::sync::{Arc, Mutex, Weak};
use std::thread;

use super::abi::mlx5::ClockInfo;
use super::clock::Epoch;
use super::cm::Manager;
use super::ip::Aliases;
use super::machine::Machine;
use super::{Error, Faulty, Options, lock, os};
use crate::description::Host;
use crate::{Chaos, Config, Fabric};

#[derive(Debug)]
pub(super) struct Network {
    pub fabric: Fabric,
    pub epoch: Epoch,
    pub aliases: Aliases,
    pub connections: Mutex<Manager>,
    /// Those of its first host, whose chaos and sabotage are all the cards'.
    options: Options,
    machines: Mutex<Vec<Weak<Machine>>>,
}

impl Network {
    pub(super) fn start(options: &Options) -> io::Result<Arc<Self>> {
        let mut options = options.clone();
        if options.chaos {
            options.seed.get_or_insert_with(|| fastrand::u32(..).into());
        }
        let chaos = if options.chaos { Chaos::all() } else { Chaos::empty() };
        // The cards' thread inherits its scheduling from the one that starts it. A command must not.
        let start = || {
            os::wake_promptly();
            Fabric::new(Config { seed: options.seed.unwrap_or(0), chaos, ..Config::default() })
        };
        let started = thread::scope(|scope| scope.spawn(start).join());
        let fabric = started.unwrap_or_else(|panic| resume_unwind(panic))?;
        if let Some(Faulty { sabotage, period }) = options.sabotage {
            fabric.sabotage(Some(sabotage), period);
        }
        let epoch = Epoch::ago(fabric.now());
        Ok(Arc::new(Self {
            fabric,
            epoch,
            aliases: Aliases::new(),
            connections: Mutex::default(),
            options,
            machines: Mutex::default(),
        }))
    }

    /// What a host with these options may not know, and should be told.
    pub(super) fn notice_for(&self, options: &Options) -> Option<String> {
        let is_news = self.options.chaos && options.seed.is_none();
        self.options.seed.filter(|_| is_news).map(|seed| format!("chaos with --seed {seed}"))
    }

    pub(super) fn clock_page(&self) -> ClockInfo {
        self.epoch.page(self.fabric.now())
    }

    /// Its hosts, in the order in which they joined.
    pub(super) fn machines(&self) -> Vec<Arc<Machine>> {
        lock(&self.machines).iter().filter_map(Weak::upgrade).collect()
    }

    /// Adds a host, which stays until it is dropped, and fills the directory `sysfs` for it.
    pub(super) fn add(
        self: &Arc<Self>,
        host: &Host,
        options: &Options,
        sysfs: File,
    ) -> Result<Arc<Machine>, Error> {
        self.check_options(options)?;
        let mut machines = lock(&self.machines);
        machines.retain(|machine| machine.strong_count() > 0);
        let names =
            Vec::from_iter(machines.iter().filter_map(|it| Some(it.upgrade()?.name.clone())));
        let mut numbered = (1..).map(|number| format!("host{number}"));
        let name = host.name.clone().or_else(|| numbered.find(|name| !names.contains(name)));
        let name = name.unwrap_or_default();
        if names.contains(&name) {
            return Err(Error::Refused(format!("the network already has a host named {name:?}")));
        }
        let hardware = host.build(&self.fabric.cards(), &os::interface_index);
        let hardware = hardware.map_err(|clash| Error::Refused(clash.to_string()))?;
        let machine = Machine::plug_in(self.clone(), name, hardware, options, sysfs);
        let machine = Arc::new(machine.map_err(Error::Sysfs)?);
        machines.push(Arc::downgrade(&machine));
        Ok(machine)
    }

    /// A later host may leave these to the first, but not have its own.
    fn check_options(&self, later: &Options) -> Result<(), Error> {
        let first = &self.options;
        let differences = [
            ("--chaos", later.chaos && !first.chaos),
            ("--sabotage", later.sabotage.is_some() && later.sabotage != first.sabotage),
            ("--seed", later.seed.is_some() && later.seed != first.seed),
        ];
        differences.into_iter().find(|(_, differs)| *differs).map_or(Ok(()), |(option, _)| {
            Err(Error::Refused(format!(
                "{option} applies to a whole network, and this one was started with another \
                 setting; give it to the first command"
            )))
        })
    }
}
