# Include from .gitlab-ci.yml. The model, judges and thresholds stand in safetygate.toml, and the
# keys in masked CI variables.

# Without these rules, a push to a merge request starts two pipelines. One has only your ordinary
# jobs, and it could decide the merge. A `workflow` in .gitlab-ci.yml replaces them, so if you have
# one, copy them there.
workflow:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_COMMIT_BRANCH && $CI_OPEN_MERGE_REQUESTS && $CI_PIPELINE_SOURCE == "push"
      when: never
    - if: $CI_COMMIT_BRANCH || $CI_COMMIT_TAG

.safety:
  image: python:3.13
  variables:
    SAFETYGATE_DATA_DIR: $CI_PROJECT_DIR/.safetygate-data
  cache:
    key: safetygate-data
    paths: [.safetygate-data]
  before_script:
    - pip install -r requirements.txt  # It pins safetygate.
  after_script:
    - safetygate html run --no-text --out safety.html
  artifacts:
    when: always
    # The folder `run` holds every prompt and reply, which `safetygate rejudge` needs. So only
    # members with the Developer role or higher may download these files. The others hold no text.
    # Artifacts expire, so copy a release's folder to storage that lasts.
    access: developer
    paths: [run, safety.html, next-baseline.json]
    reports:
      junit: safety.xml

# A merge request stops early against the baseline.
safety-merge-request:
  extends: .safety
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - safetygate run --profile pr --revision "$CI_COMMIT_SHA" --out run --junit safety.xml

# A release runs in full. If it passes, commit next-baseline.json as safety-baseline.json.
safety-release:
  extends: .safety
  rules:
    - if: $CI_COMMIT_TAG
  script:
    - safetygate run --revision "$CI_COMMIT_SHA" --out run --junit safety.xml
    - safetygate export run --no-text --out next-baseline.json
