//! Mailboxes of records, in any arrival mode.

use bluebell::mailbox::{Arrival, MailboxError, MailboxOptions, Records};

use super::bench::{Bench, Watch};
use super::pattern::Pattern;
use super::plan::{Case, Round};

pub fn options(case: Case, arrival: Arrival) -> MailboxOptions {
    MailboxOptions::new().arrival(arrival).max_record(case.size)
}

pub struct Mailbox<'w> {
    records: Records<'w>,
    pattern: Pattern,
    check: bool,
}

impl<'w> Mailbox<'w> {
    pub fn new(records: Records<'w>, case: Case) -> Self {
        Self { records, pattern: Pattern::new(case.size), check: case.check }
    }

    fn receive(&mut self, index: Option<u64>, watch: &mut Watch<'_>) -> anyhow::Result<()> {
        watch.until(|| match (self.records.try_recv()?, index) {
            (Some(record), Some(index)) if self.check => {
                self.pattern.check(index, record).map(|()| true)
            }
            (record, _) => Ok(record.is_some()),
        })
    }
}

fn send(records: &mut Records<'_>, record: &[u8], watch: &mut Watch<'_>) -> anyhow::Result<()> {
    watch.until(|| match records.try_send(record) {
        Err(MailboxError::Full) => Ok(false),
        sent => Ok(sent.map(|()| true)?),
    })
}

impl Bench for Mailbox<'_> {
    fn ping(&mut self, index: u64, watch: &mut Watch<'_>) -> anyhow::Result<()> {
        send(&mut self.records, self.pattern.message(index), watch)?;
        self.receive(Some(index), watch)
    }

    fn timestamp(&self) -> Option<bluebell::Timestamp> {
        self.records.timestamp()
    }

    fn stream(&mut self, count: u64, batch: usize, watch: &mut Watch<'_>) -> anyhow::Result<()> {
        let mut messages = Vec::with_capacity(batch);
        let mut sent = 0;
        while sent < count {
            if batch == 1 {
                send(&mut self.records, self.pattern.message(sent), watch)?;
                sent += 1;
                continue;
            }
            messages.clear();
            messages.extend((sent..count).take(batch).map(|index| self.pattern.message(index)));
            watch.until(|| match self.records.try_send_batch(&messages) {
                Err(MailboxError::Full) => Ok(false),
                taken => {
                    sent += taken? as u64;
                    Ok(true)
                }
            })?;
        }
        self.receive(None, watch)
    }

    fn serve(&mut self, round: Round, watch: &mut Watch<'_>) -> anyhow::Result<()> {
        for index in 0..round.count {
            self.receive(Some(index), watch)?;
            if round.batch.is_none() {
                send(&mut self.records, self.pattern.message(index), watch)?;
            }
        }
        // An empty record tells the client that its stream has been consumed.
        round.batch.map_or(Ok(()), |_| send(&mut self.records, &[], watch))
    }
}
