# Generated from crds/freeride_api by `python -m freeride_api.generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: harvestnodes.freeride.dev
  annotations: {helm.sh/resource-policy: keep}
spec:
  group: freeride.dev
  scope: Cluster
  names:
    kind: HarvestNode
    listKind: HarvestNodeList
    plural: harvestnodes
    singular: harvestnode
    shortNames: [hn]
    categories: [freeride]
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - {name: Backend, type: string, jsonPath: .status.backend}
    - {name: Devices, type: integer, jsonPath: .status.deviceCount}
    - {name: Ready, type: integer, jsonPath: .status.readyDevices}
    - {name: Tasks, type: integer, jsonPath: .status.sideTasks}
    - {name: MPS, type: boolean, jsonPath: .status.mps.healthy}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    - {name: Message, type: string, jsonPath: .status.message, priority: 1}
    schema:
      openAPIV3Schema:
        description: The devices of the node of the same name. Only that node's sidecar writes it.
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata:
            type: object
            properties:
              name: {type: string, maxLength: 253}
          status:
            properties:
              backend: {description: '`nvidia` or `cpu`.', type: string}
              version: {description: The sidecar's version., type: string}
              updatedAt: {format: date-time, type: string, description: 'When the sidecar took this report, by the
                  node''s clock.'}
              message: {description: Anything amiss with the node as a whole., type: string}
              problems:
                description: Why it can run no side task, each with its remedy. None is placed on it meanwhile.
                items: {type: string}
                type: array
              limits:
                description: What it cannot do although it runs side tasks, each with its remedy.
                items: {type: string}
                type: array
              driver: {description: The version of NVIDIA's driver., type: string}
              freezer: {description: 'How side tasks are frozen: `cgroup-v2`, `cgroup-v1` or `signals`.', type: string}
              launchGate: {description: Whether side pods are given the launch gate., type: boolean}
              cdi: {description: 'Whether side pods are given their GPU by CDI, and not by `NVIDIA_VISIBLE_DEVICES`.',
                type: boolean}
              mps:
                properties:
                  healthy: {description: Whether side tasks can attach to MPS. None is placed on the node otherwise.,
                    type: boolean}
                  message: {description: Why not., type: string}
                required: [healthy]
                type: object
                description: Absent on the `cpu` back end.
              deviceCount: {description: How many devices it has., type: integer}
              readyDevices: {description: How many of them offer bubbles., type: integer}
              sideTasks: {description: How many side tasks run on them., type: integer}
              devices:
                description: One entry per device.
                items:
                  properties:
                    index: {description: Side pods request `freeride.dev/gpu-INDEX`., type: integer}
                    id: {description: 'A GPU''s UUID, or `cpu-CORE`.', type: string}
                    model: {description: The product name., type: string}
                    state: {type: string, description: '`Free`, `NoSignals`, `Unsupported`, `WarmingUp`, `Measuring`,
                        `Exclusive`, `Ready` or `Faulted`.'}
                    message: {description: 'The state, in plain words. While `Ready`, it says if the budget binds
                        only the wake-up delays.', type: string}
                    silence: {description: 'While `NoSignals`, what was seen to keep the hook or the observer out
                        of the trainer.', type: string}
                    observed: {type: boolean, description: Whether an observer of the trainer is connected.}
                    problem: {description: 'Why no side pod could use it, with the remedy. None is placed on it
                        meanwhile.', type: string}
                    delivery: {description: 'How a GPU reaches side pods: `CDI`, `Variable`, `VolumeMounts`, `DeviceFiles`
                        or `DRA`.', type: string}
                    visibleDevices: {type: string, description: The value of `NVIDIA_VISIBLE_DEVICES` in its side
                        pods.}
                    runtimeClass: {type: string, description: 'The runtime class of its trainer, which side pods
                        get unless they are given another.'}
                    totalBytes: {description: All of its memory., type: integer}
                    offeredBytes: {description: Memory for all side tasks together., type: integer}
                    lendableBytes: {description: 'With `harvest.lendMemory`: memory for tasks that can be parked,
                        in the trainer''s long waits.', type: integer}
                    trainerPeakBytes: {description: The most memory that the trainer has used., type: integer}
                    freeSlots: {type: integer, description: How many more side pods the kubelet would admit.}
                    owner: {type: string, description: The UID of the trainer pod that holds it.}
                    job: {type: string, description: 'That pod''s job, as `namespace/name`.'}
                    stages:
                      description: The pipeline stages that run on it.
                      items: {type: integer}
                      type: array
                    iterations: {description: Training iterations seen., type: integer}
                    iterationSeconds: {type: number, description: One iteration's length.}
                    bubbles:
                      description: The bubbles of one iteration; then the `idle` waits, those of like length as
                        one.
                      items:
                        properties:
                          kind: {description: What the trainer waits for; `idle` if only the observer sees the wait.,
                            type: string}
                          seconds: {description: Its usual length., type: number}
                          share: {description: Its fraction of the trainer's time., type: number}
                        required: [kind, seconds, share]
                        type: object
                      type: array
                    bubbleShare: {description: Their fraction of the trainer's time., type: number}
                    maxSlowdown: {description: 'The budget, as a fraction.', type: number}
                    slowdown: {type: number, description: 'The measured rise in the stage''s compute time, as a
                        fraction.'}
                    timeIncrease: {type: number, description: 'The measured rise in iteration time, as a fraction.'}
                    trainingSeconds: {description: 'Time in training, its bubbles included, since this trainer took
                        the device.', type: number}
                    bubbleSeconds: {description: 'Time in bubbles, likewise.', type: number}
                    harvestedSeconds: {description: 'Bubble time in which side tasks worked, likewise.', type: number}
                    unharvestedSeconds:
                      additionalProperties: {type: number}
                      description: 'The rest of the bubble time, by cause: `too_short`, `no_task` and `overhead`.'
                      type: object
                    overheadSeconds:
                      additionalProperties: {type: number}
                      description: 'The overhead, by part: `rest`, `ration`, `margin`, `ungated` and `unused`.'
                      type: object
                    wakeUpDelaySeconds: {description: 'Time by which side work made the trainer late as its waits
                        ended, likewise.', type: number}
                    recalls: {description: 'The trainer''s allocations that waited for side tasks to give memory
                        back, likewise.', type: integer}
                    recallSeconds: {description: How long they waited., type: number}
                    tasks:
                      description: Its side tasks, those that have lately ended included.
                      items:
                        properties:
                          state: {type: string, description: '`SUBMITTED`, `CREATED`, `PAUSED`, `RUNNING` or `STOPPED`.'}
                          interface: {type: string, description: '`Iterative` if the program calls the SDK, else
                              `Imperative`.'}
                          gate: {type: string, description: 'The finest layer that pauses it: `LaunchGate`, `StepGate`
                              or `Freezer`.'}
                          message: {description: 'Anything amiss, such as a launch gate that did not load.', type: string}
                          steps: {description: 'Steps done, those before the checkpoint that it resumed from included.',
                            type: integer}
                          totalSteps: {description: 'The length of its loop, or 0 if that is not known.', type: integer}
                          checkpointedSteps: {description: Steps that its latest checkpoint holds., type: integer}
                          start: {type: string, description: 'Where it began, if it found a checkpoint: from it
                              (`RESUMED`, `RESUMED_CHANGED`, `RESUMED_UNOWNED`), or

                              afresh (`OTHER_WORK`, `FINISHED`, `OUTPUT_LOST`).'}
                          loadedSteps: {description: Steps of the checkpoint that it resumed from., type: integer}
                          stepsPerSecond: {description: By the wall clock., type: number}
                          stepSeconds: {type: number, description: One step's own time.}
                          harvestedSeconds: {description: Bubble time in which it has worked., type: number}
                          peakMemoryBytes: {description: The most device memory that it has used., type: integer}
                          parked:
                            properties:
                              reason: {type: string, description: 'Why, in one word; see [troubleshooting](troubleshooting.md#evictions).'}
                              message: {description: 'Why, in plain words.', type: string}
                            required: [reason]
                            type: object
                            description: Set while its memory is on the host, with the reason.
                          parks: {description: How often it has been parked., type: integer}
                          cannotPark: {description: 'Why it would be evicted instead, if it would.', type: string}
                          quotaCeilingBytes: {description: Its quota can be raised to this without a restart., type: integer}
                          owner: {description: The side pod's UID., type: string}
                          name: {description: 'The SideTask, as `namespace/name`.', type: string}
                          overruns: {description: Times that it ran past the end of a grant., type: integer}
                          quotaBytes: {description: The device memory that it may use., type: integer}
                          memoryBytes: {description: The device memory that it uses., type: integer}
                          parkedBytes: {description: What of its device memory is on the host., type: integer}
                          eviction:
                            properties:
                              reason: {type: string, description: 'Why, in one word; see [troubleshooting](troubleshooting.md#evictions).'}
                              message: {description: 'Why, in plain words.', type: string}
                            required: [reason]
                            type: object
                            description: Set as an eviction begins, before any signal is sent.
                          ended: {description: 'No process is left, and `eviction` is final.', type: boolean}
                        required: [owner]
                        type: object
                      type: array
                  required: [index, id, state]
                  type: object
                type: array
            type: object
        type: object
