"""Maps each guarantee in docs/architecture.md to the end-to-end tests that show it. `-m guarantee` selects them."""

GUARANTEES = {
    "Probed first": (
        "test_admission.py::test_a_killed_engine_is_probed_before_it_gets_traffic",
        "test_admission.py::test_a_balancer_that_restarts_or_reloads_sends_nothing_to_a_closed_gate",
        "test_admission.py::test_a_frozen_gate_lets_nothing_reach_the_next_engine",
        "test_routing.py::test_a_slow_upload_across_a_reload_succeeds_and_reaches_no_closed_gate",
    ),
    "No cut streams": (
        "test_front_door.py::test_an_upgrade_under_load_through_the_endpoint_loses_no_request",
        "test_front_door.py::test_keys_limits_aliases_and_names_change_with_no_restart_and_no_cut_stream",
        "test_admission.py::test_a_restart_and_a_reboot_by_hand_lose_no_request",
        "test_restart_rename_uninstall.py::test_a_restart_loses_no_request_and_applies_no_edit",
        "test_restart_rename_uninstall.py::test_a_rename_on_full_hosts_loses_no_request",
        "test_admission.py::test_a_disturbance_that_leaves_the_engine_alive_cuts_no_stream",
        "test_rollout.py::test_a_stream_that_outlasts_the_drain_timeout_is_reported",
        "test_exposure.py::test_a_client_that_prefers_http_2_gets_http_1",
        "test_damage.py::test_a_drain_does_not_wait_for_a_silent_connection_or_a_poller",
    ),
    "Capacity floor": (
        "test_rollout.py::test_an_upgrade_of_a_full_fleet_and_its_rollback_lose_no_request",
        "test_interrupted_deploys.py::test_a_dead_host_counts_against_the_budget_until_it_is_held",
        "test_reach.py::test_a_replica_that_a_balancer_cannot_reach_counts_as_out",
        "test_reach.py::test_a_partition_that_begins_in_mid_rollout_stops_it",
    ),
    "Fail early": (
        "test_deploy.py::test_a_first_deploy_fails_early_or_admits_nothing_and_text_stays_text",
        "test_images.py::test_too_new_transformers_is_refused_by_name_before_anything_stops",
        "test_interrupted_deploys.py::test_a_registry_that_is_down_and_a_full_disk_stop_no_replica",
        "test_own_operations.py::"
        "test_a_host_on_which_the_users_operation_fails_keeps_its_replicas_and_the_others_are_upgraded",
    ),
    "Self-restoring": ("test_rollout.py::test_a_bad_release_answers_nobody_and_is_taken_back",),
    "No precious controller": (
        "test_interrupted_deploys.py::test_a_second_operator_is_refused_and_the_next_run_follows_an_interrupted_one",
        "test_interrupted_deploys.py::test_a_host_that_reboots_in_mid_swap_finishes_or_restores_by_itself",
    ),
    "True plan": (
        "test_deploy.py::test_a_second_run_and_a_dry_run_change_nothing_and_settings_restart_nothing",
        "test_provisioning.py::test_bare_hosts_reach_serving_in_one_run_as_planned_and_a_second_changes_nothing",
    ),
    "True status": (
        "test_reach.py::test_a_service_does_not_move_to_a_host_whose_engine_ports_are_closed",
        "test_reach.py::test_health_and_a_deploy_with_nothing_to_do_fail_while_no_engine_can_be_reached",
        "test_interrupted_deploys.py::test_a_dead_host_counts_against_the_budget_until_it_is_held",
    ),
    "Fails safe": (
        "test_damage.py::test_a_record_that_is_cut_short_is_named_and_mended_with_no_restart",
        "test_damage.py::test_an_engine_that_turns_wrong_while_run_is_full_leaves_the_balancer",
        "test_damage.py::test_a_host_whose_disk_is_full_can_be_held",
    ),
    "Bad replicas leave": (
        "test_reach.py::test_a_replica_that_alone_fails_requests_is_ejected_reported_and_let_back",
        "test_reach.py::test_requests_that_fail_everywhere_take_no_replica_out",
    ),
    "Holds and history last": (
        "test_ledger.py::test_an_ended_hold_stays_ended_and_no_run_is_lost_from_the_history",
        "test_ledger.py::test_a_balancer_that_missed_the_revocation_of_a_key_is_reported",
    ),
    "Safe edits": (
        "test_trials.py::test_stricter_probes_that_engines_fail_reach_no_replica_and_those_that_pass_reach_all",
        "test_ledger.py::test_an_older_checkout_cannot_open_a_service_in_silence",
    ),
    "Heals": (
        "test_heal.py::test_single_rounds_make_up_for_a_lost_host_and_let_it_back_whatever_the_fleet_file_says",
        "test_heal.py::test_a_lost_host_is_made_up_for_and_let_back_under_load_and_no_edit_is_applied",
    ),
    "Secrets stay secret": (
        "test_exposure.py::test_no_planted_secret_is_in_any_output_file_journal_or_process_list",
        "test_exposure.py::test_every_route_but_health_needs_tls_and_a_key",
        "test_exposure.py::test_keys_close_the_ports_to_all_but_the_balancers_and_allow_from",
    ),
    "Text stays text": ("test_deploy.py::test_a_first_deploy_fails_early_or_admits_nothing_and_text_stays_text",),
}
