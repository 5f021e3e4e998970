//! Lets concurrent turns share one statement.
//!
//! Most of a small query's cost is its round trip. So one statement of a kind runs at a time, and the next one answers
//! all who have asked meanwhile. A turn that finds none running does not wait.

use std::mem;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::oneshot;

/// A question, and where its answer goes. The answer is `None` if the statement failed.
type Waiting<Question, Answer> = (Question, oneshot::Sender<Option<Answer>>);

pub(crate) struct QueryQueue<Question, Answer> {
    /// It has at most one entry for each turn that has asked since the running statement began.
    waiting: Mutex<Vec<Waiting<Question, Answer>>>,
    /// Held by the caller that is running a statement.
    running: tokio::sync::Mutex<()>,
}

impl<Question: Clone, Answer> QueryQueue<Question, Answer> {
    pub(crate) fn new() -> Self {
        Self { waiting: Mutex::default(), running: tokio::sync::Mutex::default() }
    }

    /// Returns the answer from a statement that began after this call. `run` returns one answer for each question, in
    /// their order. Any caller's `run` may be the one that is used.
    pub(crate) async fn ask<Work>(&self, question: &Question, run: impl Fn(Vec<Question>) -> Work) -> Option<Answer>
    where
        Work: Future<Output = Option<Vec<Answer>>>,
    {
        loop {
            let (sender, mut receiver) = oneshot::channel();
            self.waiting().push((question.clone(), sender));
            let answer = tokio::select! {
                biased;
                answer = &mut receiver => answer,
                _running = self.running.lock() => {
                    self.answer_all(&run).await;
                    receiver.await
                }
            };
            // An error means that the caller who ran the statement was cancelled, so the question is asked again.
            if let Ok(answer) = answer {
                return answer;
            }
        }
    }

    async fn answer_all<Work>(&self, run: impl Fn(Vec<Question>) -> Work)
    where
        Work: Future<Output = Option<Vec<Answer>>>,
    {
        let waiting = mem::take(&mut *self.waiting());
        let (questions, senders): (Vec<_>, Vec<_>) =
            waiting.into_iter().filter(|(_, sender)| !sender.is_closed()).unzip();
        if questions.is_empty() {
            return;
        }
        let mut answers = run(questions).await.into_iter().flatten();
        for sender in senders {
            let _ = sender.send(answers.next());
        }
    }

    fn waiting(&self) -> MutexGuard<'_, Vec<Waiting<Question, Answer>>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::{sleep, timeout};

    use super::*;

    const STATEMENT_TIME: Duration = Duration::from_secs(10);

    /// Doubles numbers slowly, and fails if 0 is among them.
    struct Doubler {
        queue: QueryQueue<u64, u64>,
        batches: Mutex<Vec<Vec<u64>>>,
    }

    impl Doubler {
        fn new() -> Self {
            Self { queue: QueryQueue::new(), batches: Mutex::default() }
        }

        async fn ask_at(&self, second: u64, number: u64) -> Option<u64> {
            sleep(Duration::from_secs(second)).await;
            let run = |numbers: Vec<u64>| async move {
                self.batches.lock().unwrap().push(numbers.clone());
                sleep(STATEMENT_TIME).await;
                numbers.iter().map(|number| (*number > 0).then_some(2 * number)).collect()
            };
            self.queue.ask(&number, run).await
        }
    }

    #[tokio::test(start_paused = true)]
    async fn those_who_ask_during_a_statement_share_the_next() {
        let doubler = Doubler::new();
        let answers = tokio::join!(doubler.ask_at(0, 1), doubler.ask_at(1, 2), doubler.ask_at(2, 3));
        assert_eq!(answers, (Some(2), Some(4), Some(6)));
        assert_eq!(*doubler.batches.lock().unwrap(), [vec![1], vec![2, 3]]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_failure_reaches_only_those_who_shared_the_statement() {
        let doubler = Doubler::new();
        let answers =
            tokio::join!(doubler.ask_at(0, 1), doubler.ask_at(1, 0), doubler.ask_at(2, 3), doubler.ask_at(11, 4));
        assert_eq!(answers, (Some(2), None, None, Some(8)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_cancelled_caller_leaves_nobody_without_an_answer() {
        let doubler = Doubler::new();
        let cancelled_while_running = timeout(Duration::from_secs(15), doubler.ask_at(1, 2));
        let cancelled_while_waiting = timeout(Duration::from_secs(5), doubler.ask_at(3, 4));
        let answers =
            tokio::join!(doubler.ask_at(0, 1), cancelled_while_running, doubler.ask_at(2, 3), cancelled_while_waiting);
        assert_eq!(answers.2, Some(6));
        assert_eq!(*doubler.batches.lock().unwrap(), [vec![1], vec![2, 3], vec![3]]);
    }
}
