//! Random requests and spare nodes under a quota that only the backend's refusals show.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::rig::{Rig, used};

const ROOM: usize = 4;
const STEP: Duration = Duration::from_secs(10);
/// Long enough for two eviction rounds.
const TIMEOUT: Duration = Duration::from_secs(75 * 60);

struct Job {
    labels: Vec<&'static str>,
    arrives: Instant,
    runs_for: Duration,
    request: Option<String>,
    ends: Option<Instant>,
}

impl Job {
    fn draw(dice: &mut fastrand::Rng) -> Self {
        let size = [1, 1, 1, 2, 3, ROOM, ROOM + 1][dice.usize(..7)];
        let mut seconds = |choices: [u64; 4]| Duration::from_secs(choices[dice.usize(..4)]);
        let (delay, runs_for) = (seconds([0, 0, 40, 400]), seconds([0, 20, 100, 600]));
        let labels = (0..size).map(|_| if dice.bool() { "a" } else { "b" }).collect();
        Self { labels, arrives: Instant::now() + delay, runs_for, request: None, ends: None }
    }

    /// Takes the job's next step, if that is due. Returns whether it has ended.
    fn advance(&mut self, rig: &Rig) -> bool {
        if Instant::now() < self.arrives {
            return false;
        }
        let path = self.request.get_or_insert_with(|| rig.request(&self.labels));
        let request = rig.read(path);
        assert_ne!(request["state"], "failed");
        if request["state"] != "fulfilled"
            || Instant::now() < *self.ends.get_or_insert(Instant::now() + self.runs_for)
        {
            return false;
        }
        for node in request["nodes"].as_array().unwrap() {
            rig.patch(&format!("/nodepool/nodes/{}", node.as_str().unwrap()), used());
        }
        rig.remove(path);
        true
    }
}

#[tokio::test(start_paused = true)]
async fn each_request_that_can_fit_is_served_and_no_node_is_replaced_in_a_loop() {
    let seeds = std::env::var("SLIPWAY_SCALE").map_or(1, |it| it.parse().unwrap()) * 20;
    for seed in 0..seeds {
        fastrand::seed(seed);
        let (mut dice, mut rig) = (fastrand::Rng::with_seed(seed), Rig::new(&[("p", 99)]));
        rig.script("p").room = Some(ROOM);
        rig.script("p").boots_take = Duration::from_secs(if dice.bool() { 2 } else { 20 });
        rig.keep_ready("a", dice.u32(..3)).keep_ready("b", dice.u32(..2)).start().await;
        let (mut jobs, began) = (Vec::from_iter((0..4).map(|_| Job::draw(&mut dice))), Instant::now());
        let story = format!("seed {seed}: {:?}", Vec::from_iter(jobs.iter().map(|it| it.labels.concat())));
        while let Some(waiting) = jobs.iter().find(|it| it.labels.len() <= ROOM) {
            assert!(began.elapsed() < TIMEOUT, "{story}: {:?} has no answer", waiting.labels);
            jobs.retain_mut(|job| !job.advance(&rig));
            sleep(STEP).await;
        }
        // The jobs need up to 20. The rest are for spare nodes, and for tries that found only part of their room.
        let boots = rig.script("p").boots;
        assert!(boots <= 60, "{story}: {boots} boots");
    }
}
