//! The engine, driven by WQEs built byte by byte, so that mistakes can be made on purpose.

mod checker;
mod descriptions;
mod driver;
mod networks;
mod objects;
mod placement;
mod strictness;
mod transports;
