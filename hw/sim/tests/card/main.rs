//! The engine, driven by WQEs built byte by byte, so that mistakes can be made on purpose.

mod checker;
mod driver;
mod objects;
mod placement;
mod transports;
