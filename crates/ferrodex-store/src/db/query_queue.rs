//! Lets concurrent turns share one statement.
//!
//! Most of a small query's cost is its round trip. So one statement of a kind runs at a time, and the next one answers
//! all who have asked meanwhile. A turn that finds none running does not wait.

use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::oneshot;
use tokio::task::JoinHandle;

pub(crate) struct QueryQueue<Question, Answer>(Arc<Mutex<Queue<Question, Answer>>>);

struct Queue<Question, Answer> {
    /// It has one entry for each call since the running statement began.
    waiting: Vec<(Question, oneshot::Sender<Answer>)>,
    /// The statements run in a task of their own, so that no caller can delay or cancel one that others wait for.
    runner: Option<JoinHandle<()>>,
}

impl<Question: Send + 'static, Answer: Send + 'static> QueryQueue<Question, Answer> {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Mutex::new(Queue { waiting: Vec::new(), runner: None })))
    }

    /// Returns the answer from a statement that began after this call, or `None` if that failed. `run` returns one
    /// answer for each question, in their order. Another caller's `run` may be the one that is used.
    pub(crate) async fn ask<Work>(
        &self,
        question: Question,
        run: impl Fn(Vec<Question>) -> Work + Send + 'static,
    ) -> Option<Answer>
    where
        Work: Future<Output = Option<Vec<Answer>>> + Send + 'static,
    {
        let (sender, answer) = oneshot::channel();
        {
            let mut queue = self.lock();
            queue.waiting.push((question, sender));
            if queue.runner.as_ref().is_none_or(JoinHandle::is_finished) {
                queue.runner = Some(tokio::spawn(Self(Arc::clone(&self.0)).answer_all(run)));
            }
        }
        answer.await.ok()
    }

    async fn answer_all<Work>(self, run: impl Fn(Vec<Question>) -> Work)
    where
        Work: Future<Output = Option<Vec<Answer>>>,
    {
        while let Some((questions, senders)) = self.next_batch() {
            let answers = run(questions).await.unwrap_or_default();
            for (sender, answer) in senders.into_iter().zip(answers) {
                let _ = sender.send(answer);
            }
        }
    }

    /// Takes the questions whose callers are still waiting. If there are none, the runner must end.
    fn next_batch(&self) -> Option<(Vec<Question>, Vec<oneshot::Sender<Answer>>)> {
        let mut queue = self.lock();
        queue.waiting.retain(|(_, sender)| !sender.is_closed());
        if queue.waiting.is_empty() {
            queue.runner = None;
            return None;
        }
        Some(mem::take(&mut queue.waiting).into_iter().unzip())
    }

    fn lock(&self) -> MutexGuard<'_, Queue<Question, Answer>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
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
        batches: Arc<Mutex<Vec<Vec<u64>>>>,
    }

    impl Doubler {
        fn new() -> Self {
            Self { queue: QueryQueue::new(), batches: Arc::default() }
        }

        async fn ask_at(&self, second: u64, number: u64) -> Option<u64> {
            sleep(Duration::from_secs(second)).await;
            let batches = Arc::clone(&self.batches);
            let run = move |numbers: Vec<u64>| {
                batches.lock().unwrap().push(numbers.clone());
                async move {
                    sleep(STATEMENT_TIME).await;
                    numbers.iter().map(|number| (*number > 0).then_some(2 * number)).collect()
                }
            };
            self.queue.ask(number, run).await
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
    async fn a_cancelled_caller_makes_no_question_run_twice() {
        let doubler = Doubler::new();
        let cancelled_while_running = timeout(Duration::from_secs(15), doubler.ask_at(1, 2));
        let cancelled_while_waiting = timeout(Duration::from_secs(5), doubler.ask_at(3, 4));
        let answers =
            tokio::join!(doubler.ask_at(0, 1), cancelled_while_running, doubler.ask_at(2, 3), cancelled_while_waiting);
        assert_eq!(answers.2, Some(6));
        assert_eq!(*doubler.batches.lock().unwrap(), [vec![1], vec![2, 3]]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_caller_that_is_no_longer_polled_holds_nobody_up() {
        let doubler = Doubler::new();
        let mut stalled = Box::pin(doubler.ask_at(0, 1));
        timeout(Duration::from_secs(1), &mut stalled).await.unwrap_err();
        assert_eq!(timeout(3 * STATEMENT_TIME, doubler.ask_at(0, 2)).await, Ok(Some(4)));
    }
}
