//! Requests and spare nodes under a quota that only the backend's refusals show.

use std::time::Duration;

use slipway_driver::ErrorKind;
use tokio::time::{Instant, sleep};

use super::rig::{Fate, Rig, assert_after, assert_pauses, assert_within, used};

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

#[tokio::test(start_paused = true)]
async fn no_room_back_off_and_turn() {
    let rig = Rig::with(&[("p", 9)]).await;
    rig.script("p").launches = Fate::Fails(ErrorKind::NoRoom);
    let refused = rig.request(&["a"]);
    let other = async {
        sleep(Duration::from_secs(1)).await;
        rig.until_state(&rig.request(&["b"]), "fulfilled").await
    };
    let (gaps, served) = tokio::join!(rig.gaps("p", "launch", 7), other);
    assert_pauses(&gaps, &[1.0, 2.0, 4.0, 8.0, 16.0, 30.0, 30.0]);
    assert_after(served, 299.0);
    sleep(Duration::from_secs(1200)).await;
    assert_ne!(rig.read(&refused)["state"], "failed");
}

#[tokio::test(start_paused = true)]
async fn a_request_that_can_never_fit_keeps_its_nodes_for_its_turn_and_then_gives_way() {
    for delay in [0, 40] {
        let rig = Rig::with(&[("p", 9)]).await;
        rig.script("p").room = Some(4);
        rig.request(&["a"; 5]);
        sleep(Duration::from_secs(delay)).await;
        let small = rig.request(&["b"]);
        assert_within(delay as f64 + rig.until_state(&small, "fulfilled").await, 299.0..=335.0);
        let ready = rig.nodes().iter().filter(|it| it["state"] == "ready").count();
        // Five at first, and then the two requests' tries, after pauses of up to 30 s.
        assert!(ready == 4 && rig.count("p", "launch") <= 45, "{ready}, {}", rig.count("p", "launch"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_past_its_turn_still_has_the_first_try_at_room_that_jobs_free() {
    let rig = Rig::with(&[("p", 9)]).await;
    rig.script("p").room = Some(2);
    let running = rig.request(&["b", "b"]);
    rig.until_state(&running, "fulfilled").await;
    let large = rig.request(&["a", "a"]);
    sleep(Duration::from_secs(400)).await;
    rig.request(&["b"]);
    sleep(Duration::from_secs(10)).await;
    for node in rig.read(&running)["nodes"].as_array().unwrap() {
        rig.patch(&format!("/nodepool/nodes/{}", node.as_str().unwrap()), used());
    }
    assert_after(rig.until_state(&large, "fulfilled").await, 0.0);
}

#[tokio::test(start_paused = true)]
async fn a_smaller_requests_turn_begins_once_the_larger_has_gone_and_it_may_evict_that_ones_nodes() {
    let rig = Rig::with(&[("p", 9)]).await;
    rig.script("p").room = Some(2);
    let (large, small) = (rig.request(&["a"; 3]), rig.request(&["b"]));
    sleep(Duration::from_secs(30)).await;
    rig.remove(&large);
    assert_after(rig.until_state(&small, "fulfilled").await, 0.0);
}

#[tokio::test(start_paused = true)]
async fn one_booting_spare_is_enough_for_a_refused_job() {
    let mut rig = Rig::new(&[("p", 9)]);
    rig.script("p").room = Some(3);
    rig.script("p").boots_take = Duration::from_secs(90);
    rig.keep_ready("a", 3).start().await;
    assert_after(rig.until_state(&rig.request(&["b"]), "fulfilled").await, 90.0);
    assert_eq!(rig.script("p").boots, 4);
}

#[tokio::test(start_paused = true)]
async fn a_lack_of_room_that_costs_a_server_each_time_is_tried_seldom_and_ends() {
    let rig = Rig::with(&[("p", 9)]).await;
    rig.script("p").launches = Fate::FailsAfterBoot(ErrorKind::NoRoom);
    let request = rig.request(&["a"]);
    let (gaps, failed) = tokio::join!(rig.gaps("p", "launch", 7), rig.until_state(&request, "failed"));
    assert_pauses(&gaps, &[5.0, 10.0, 20.0, 40.0, 80.0, 160.0, 300.0]);
    assert_within(failed, 600.0..=901.0);
}
