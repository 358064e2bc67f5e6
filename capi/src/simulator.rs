//! The software ConnectX, for a program's own tests.

use std::mem::MaybeUninit;
use std::time::Duration;

use bluebell::sim::{Chaos, Simulator};

use crate::arguments::{create, need};
use crate::status::{bluebell_status, guard, invalid};
use crate::worker::bluebell_device;

/// It has no thread and a virtual clock, and runs only within waits and `bluebell_simulator_advance`.
pub const BLUEBELL_SIMULATOR_STEPPED: u32 = 1;
/// Its cards take every liberty that a real one may.
pub const BLUEBELL_SIMULATOR_CHAOS: u32 = 2;

/// A network of simulated cards in this process. Any thread may use it.
pub struct bluebell_simulator(Simulator);

/// Starts one. `flags` are any of `BLUEBELL_SIMULATOR_*`. The caller owns `*simulator`.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_simulator_new(
    flags: u32,
    seed: u64,
    simulator: Option<&mut MaybeUninit<*mut bluebell_simulator>>,
) -> bluebell_status {
    let make = || {
        if flags > BLUEBELL_SIMULATOR_STEPPED | BLUEBELL_SIMULATOR_CHAOS {
            return Err(invalid(format_args!("the flags {flags:#x} are unknown")));
        }
        let builder =
            Simulator::builder().seed(seed).chaos(if flags & BLUEBELL_SIMULATOR_CHAOS != 0 {
                Chaos::all()
            } else {
                Chaos::empty()
            });
        Ok(bluebell_simulator(
            if flags & BLUEBELL_SIMULATOR_STEPPED != 0 { builder.stepped() } else { builder }
                .build(),
        ))
    };
    guard(|| create(simulator, make))
}

/// Plugs in another card, and opens it. The caller owns `*device`.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_simulator_device(
    simulator: Option<&bluebell_simulator>,
    device: Option<&mut MaybeUninit<*mut bluebell_device>>,
) -> bluebell_status {
    guard(|| create(device, || Ok(need(simulator)?.0.device()?.into())))
}

/// Runs the cards until its clock has moved on by so long. It borrows the simulator.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_simulator_advance(
    simulator: Option<&bluebell_simulator>,
    nanoseconds: u64,
) -> bluebell_status {
    guard(|| {
        need(simulator).map(|simulator| simulator.0.advance(Duration::from_nanos(nanoseconds)))
    })
}

/// Takes the port of one of its devices up or down. It borrows both.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_simulator_set_port_active(
    simulator: Option<&bluebell_simulator>,
    device: Option<&bluebell_device>,
    is_active: bool,
) -> bluebell_status {
    guard(|| {
        let card = need(simulator)?.0.card_of(&need(device)?.device);
        card.map(|card| card.set_port_active(is_active))
            .ok_or_else(|| invalid("the device is not this simulator's"))
    })
}

/// Takes the handle. The network runs on for its devices.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_simulator_destroy(
    simulator: Option<Box<bluebell_simulator>>,
) -> bluebell_status {
    guard(|| {
        drop(simulator);
        Ok(())
    })
}
