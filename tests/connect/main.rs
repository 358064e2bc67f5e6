//! Connections under faults and bad input, at scale, and on the rigs that can show more.

mod events;
mod failing_kernel;
mod failures;
mod guests;
mod handshake;
mod hosts;
mod leaks;
mod librdmacm;
mod listener;
mod locked_memory;
mod routes;
mod scale;
mod support;
mod threads;
mod together;
mod tracing;
