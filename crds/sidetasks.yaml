# Generated from crds/freeride_api by `python -m freeride_api.generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sidetasks.freeride.dev
  annotations: {helm.sh/resource-policy: keep}
spec:
  group: freeride.dev
  scope: Namespaced
  names:
    kind: SideTask
    listKind: SideTaskList
    plural: sidetasks
    singular: sidetask
    shortNames: [st]
    categories: [freeride]
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - {name: Phase, type: string, jsonPath: .status.phase}
    - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Running")].reason'}
    - {name: Completions, type: string, jsonPath: .status.completed}
    - {name: Done%, type: integer, jsonPath: .status.progressPercent}
    - {name: Left, type: string, jsonPath: .status.timeLeft}
    - {name: Job, type: string, jsonPath: '.status.placements[0].job'}
    - {name: Node, type: string, jsonPath: '.status.placements[0].node'}
    - {name: Steps, type: integer, jsonPath: .status.steps}
    - {name: Evictions, type: integer, jsonPath: .status.evictions}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    - {name: Device, type: string, jsonPath: '.status.placements[0].device', priority: 1}
    - {name: Steps/s, type: number, jsonPath: .status.stepsPerSecond, priority: 1}
    - {name: Free(s), type: number, jsonPath: .status.freeSeconds, priority: 1}
    - {name: Paid(s), type: number, jsonPath: .status.paidSeconds, priority: 1}
    - {name: Failed-Indexes, type: string, jsonPath: .status.failedIndexes, priority: 1}
    - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Running")].message', priority: 1}
    schema:
      openAPIV3Schema:
        description: Work that runs in the bubbles of training jobs, as an Indexed Job would on GPUs of its own.
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata:
            type: object
            properties:
              name: {type: string, maxLength: 253}
          spec:
            properties:
              template:
                description: 'The pod to run, in at most 128Ki of JSON. Its first container gets the device.

                  An edit checkpoints and restarts the pods.'
                properties:
                  metadata:
                    properties:
                      annotations:
                        additionalProperties: {type: string}
                        nullable: true
                        type: object
                      creationTimestamp: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                      deletionGracePeriodSeconds: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                      deletionTimestamp: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                      finalizers: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                      generateName: {nullable: true, type: string}
                      generation: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                      labels:
                        additionalProperties: {type: string}
                        nullable: true
                        type: object
                      managedFields: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                      name: {nullable: true, type: string}
                      namespace: {nullable: true, type: string}
                      ownerReferences: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                      resourceVersion: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                      selfLink: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                      uid: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                    type: object
                  spec:
                    properties:
                      activeDeadlineSeconds: {nullable: true, type: integer}
                      affinity:
                        nullable: true
                        properties:
                          nodeAffinity:
                            nullable: true
                            properties:
                              preferredDuringSchedulingIgnoredDuringExecution:
                                items:
                                  properties:
                                    preference:
                                      nullable: true
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key: {nullable: true, type: string}
                                              operator: {nullable: true, type: string}
                                              values:
                                                items: {type: string}
                                                nullable: true
                                                type: array
                                            type: object
                                          nullable: true
                                          type: array
                                        matchFields:
                                          items:
                                            properties:
                                              key: {nullable: true, type: string}
                                              operator: {nullable: true, type: string}
                                              values:
                                                items: {type: string}
                                                nullable: true
                                                type: array
                                            type: object
                                          nullable: true
                                          type: array
                                      type: object
                                    weight: {nullable: true, type: integer}
                                  type: object
                                nullable: true
                                type: array
                              requiredDuringSchedulingIgnoredDuringExecution:
                                nullable: true
                                properties:
                                  nodeSelectorTerms:
                                    items:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key: {nullable: true, type: string}
                                              operator: {nullable: true, type: string}
                                              values:
                                                items: {type: string}
                                                nullable: true
                                                type: array
                                            type: object
                                          nullable: true
                                          type: array
                                        matchFields:
                                          items:
                                            properties:
                                              key: {nullable: true, type: string}
                                              operator: {nullable: true, type: string}
                                              values:
                                                items: {type: string}
                                                nullable: true
                                                type: array
                                            type: object
                                          nullable: true
                                          type: array
                                      type: object
                                    nullable: true
                                    type: array
                                type: object
                            type: object
                          podAffinity:
                            nullable: true
                            properties:
                              preferredDuringSchedulingIgnoredDuringExecution: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                              requiredDuringSchedulingIgnoredDuringExecution: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                            type: object
                          podAntiAffinity:
                            nullable: true
                            properties:
                              preferredDuringSchedulingIgnoredDuringExecution: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                              requiredDuringSchedulingIgnoredDuringExecution: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                            type: object
                        type: object
                      automountServiceAccountToken: {nullable: true, type: boolean}
                      dnsConfig: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                      dnsPolicy: {nullable: true, type: string}
                      enableServiceLinks: {nullable: true, type: boolean}
                      ephemeralContainers: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                      evictionResponders: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                      hostAliases: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                      hostIPC: {nullable: true, type: boolean}
                      hostNetwork: {nullable: true, type: boolean}
                      hostPID: {nullable: true, type: boolean}
                      hostUsers: {nullable: true, type: boolean}
                      hostname: {nullable: true, type: string}
                      hostnameOverride: {nullable: true, type: string}
                      imagePullSecrets:
                        items:
                          properties:
                            name: {nullable: true, type: string}
                          type: object
                        nullable: true
                        type: array
                      nodeName:
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - {message: 'must not be set: the operator chooses the node; use nodeSelector', rule: 'false'}
                      nodeSelector:
                        additionalProperties: {type: string}
                        nullable: true
                        type: object
                      os: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                      overhead: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                      preemptionPolicy: {nullable: true, type: string}
                      priority: {nullable: true, type: integer}
                      priorityClassName:
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - {message: 'must not be set: side pods must rank below every trainer; use spec.priority',
                          rule: 'false'}
                      readinessGates: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                      resourceClaims:
                        items:
                          properties:
                            name: {nullable: true, type: string}
                            resourceClaimName: {nullable: true, type: string}
                            resourceClaimTemplateName: {nullable: true, type: string}
                            source: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                          type: object
                        nullable: true
                        type: array
                      resources:
                        nullable: true
                        properties:
                          claims:
                            items:
                              properties:
                                name: {nullable: true, type: string}
                                request: {nullable: true, type: string}
                              type: object
                            nullable: true
                            type: array
                          limits:
                            nullable: true
                            properties:
                              cpu: {pattern: '^[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$',
                                x-kubernetes-preserve-unknown-fields: true}
                              memory:
                                maxLength: 64
                                x-kubernetes-int-or-string: true
                                x-kubernetes-validations:
                                - {message: 'must be an amount such as 4Gi, 4G or 512Mi; no unit ends in B', rule: type(self)
                                    == int || isQuantity(self)}
                              ephemeral-storage:
                                maxLength: 64
                                x-kubernetes-int-or-string: true
                                x-kubernetes-validations:
                                - {message: 'must be an amount such as 4Gi, 4G or 512Mi; no unit ends in B', rule: type(self)
                                    == int || isQuantity(self)}
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          requests:
                            nullable: true
                            properties:
                              cpu: {pattern: '^[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$',
                                x-kubernetes-preserve-unknown-fields: true}
                              memory:
                                maxLength: 64
                                x-kubernetes-int-or-string: true
                                x-kubernetes-validations:
                                - {message: 'must be an amount such as 4Gi, 4G or 512Mi; no unit ends in B', rule: type(self)
                                    == int || isQuantity(self)}
                              ephemeral-storage:
                                maxLength: 64
                                x-kubernetes-int-or-string: true
                                x-kubernetes-validations:
                                - {message: 'must be an amount such as 4Gi, 4G or 512Mi; no unit ends in B', rule: type(self)
                                    == int || isQuantity(self)}
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                        type: object
                      restartPolicy: {nullable: true, type: string}
                      runtimeClassName: {nullable: true, type: string}
                      schedulerName: {nullable: true, type: string}
                      schedulingGates: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                      schedulingGroup: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                      securityContext:
                        nullable: true
                        properties:
                          appArmorProfile:
                            nullable: true
                            properties:
                              localhostProfile: {nullable: true, type: string}
                              type: {nullable: true, type: string}
                            type: object
                          fsGroup: {nullable: true, type: integer}
                          fsGroupChangePolicy: {nullable: true, type: string}
                          runAsGroup: {nullable: true, type: integer}
                          runAsNonRoot: {nullable: true, type: boolean}
                          runAsUser: {nullable: true, type: integer}
                          seLinuxChangePolicy: {nullable: true, type: string}
                          seLinuxOptions: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                          seccompProfile:
                            nullable: true
                            properties:
                              localhostProfile: {nullable: true, type: string}
                              type: {nullable: true, type: string}
                            type: object
                          supplementalGroups: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                          supplementalGroupsPolicy: {nullable: true, type: string}
                          sysctls: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                          windowsOptions: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                        type: object
                      serviceAccount: {nullable: true, type: string}
                      serviceAccountName: {nullable: true, type: string}
                      setHostnameAsFQDN: {nullable: true, type: boolean}
                      shareProcessNamespace: {nullable: true, type: boolean}
                      subdomain: {nullable: true, type: string}
                      terminationGracePeriodSeconds: {nullable: true, type: integer}
                      tolerations:
                        items:
                          properties:
                            effect: {nullable: true, type: string}
                            key: {nullable: true, type: string}
                            operator: {nullable: true, type: string}
                            tolerationSeconds: {nullable: true, type: integer}
                            value: {nullable: true, type: string}
                          type: object
                        nullable: true
                        type: array
                      topologySpreadConstraints: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                      volumes:
                        items:
                          properties:
                            awsElasticBlockStore: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                            azureDisk: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                            azureFile: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                            cephfs: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                            cinder: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                            configMap:
                              nullable: true
                              properties:
                                defaultMode: {nullable: true, type: integer}
                                defaultUser: {nullable: true, type: integer}
                                items:
                                  items:
                                    properties:
                                      key: {nullable: true, type: string}
                                      mode: {nullable: true, type: integer}
                                      path: {nullable: true, type: string}
                                      user: {nullable: true, type: integer}
                                    type: object
                                  nullable: true
                                  type: array
                                name: {nullable: true, type: string}
                                optional: {nullable: true, type: boolean}
                              type: object
                            csi: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                            downwardAPI: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                            emptyDir:
                              nullable: true
                              properties:
                                medium: {nullable: true, type: string}
                                mode: {nullable: true, type: integer}
                                sizeLimit: {nullable: true, pattern: '^[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$',
                                  x-kubernetes-preserve-unknown-fields: true}
                              type: object
                            ephemeral: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                            fc: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                            flexVolume: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                            flocker: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                            gcePersistentDisk: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                            gitRepo: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                            glusterfs: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                            hostPath:
                              nullable: true
                              properties:
                                path: {nullable: true, type: string}
                                type: {nullable: true, type: string}
                              type: object
                            image: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                            iscsi: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                            name: {nullable: true, type: string}
                            nfs:
                              nullable: true
                              properties:
                                path: {nullable: true, type: string}
                                readOnly: {nullable: true, type: boolean}
                                server: {nullable: true, type: string}
                              type: object
                            persistentVolumeClaim:
                              nullable: true
                              properties:
                                claimName: {nullable: true, type: string}
                                readOnly: {nullable: true, type: boolean}
                              type: object
                            photonPersistentDisk: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                            portworxVolume: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                            projected: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                            quobyte: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                            rbd: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                            scaleIO: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                            secret:
                              nullable: true
                              properties:
                                defaultMode: {nullable: true, type: integer}
                                defaultUser: {nullable: true, type: integer}
                                items:
                                  items:
                                    properties:
                                      key: {nullable: true, type: string}
                                      mode: {nullable: true, type: integer}
                                      path: {nullable: true, type: string}
                                      user: {nullable: true, type: integer}
                                    type: object
                                  nullable: true
                                  type: array
                                optional: {nullable: true, type: boolean}
                                secretName: {nullable: true, type: string}
                              type: object
                            storageos: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                            vsphereVolume: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                          required: [name]
                          type: object
                        nullable: true
                        type: array
                      workloadRef: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                      containers:
                        items:
                          properties:
                            args:
                              items: {type: string}
                              nullable: true
                              type: array
                            command:
                              items: {type: string}
                              nullable: true
                              type: array
                            env:
                              items:
                                properties:
                                  name:
                                    maxLength: 256
                                    nullable: true
                                    type: string
                                    x-kubernetes-validations:
                                    - {message: 'must not start with NVIDIA_, CUDA_MPS_, CUDA_INJECTION, FREERIDE_:
                                        FreeRide sets these to keep a side task on its device and within its quota',
                                      rule: '!self.startsWith(''NVIDIA_'') && !self.startsWith(''CUDA_MPS_'') &&
                                        !self.startsWith(''CUDA_INJECTION'') && !self.startsWith(''FREERIDE_'')'}
                                  value: {nullable: true, type: string}
                                  valueFrom:
                                    nullable: true
                                    properties:
                                      configMapKeyRef:
                                        nullable: true
                                        properties:
                                          key: {nullable: true, type: string}
                                          name: {nullable: true, type: string}
                                          optional: {nullable: true, type: boolean}
                                        type: object
                                      fieldRef:
                                        nullable: true
                                        properties:
                                          apiVersion: {nullable: true, type: string}
                                          fieldPath: {nullable: true, type: string}
                                        type: object
                                      fileKeyRef: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                      resourceFieldRef: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                      secretKeyRef:
                                        nullable: true
                                        properties:
                                          key: {nullable: true, type: string}
                                          name: {nullable: true, type: string}
                                          optional: {nullable: true, type: boolean}
                                        type: object
                                    type: object
                                required: [name]
                                type: object
                              maxItems: 512
                              nullable: true
                              type: array
                            envFrom:
                              items:
                                properties:
                                  configMapRef:
                                    nullable: true
                                    properties:
                                      name: {nullable: true, type: string}
                                      optional: {nullable: true, type: boolean}
                                    type: object
                                  prefix: {nullable: true, type: string}
                                  secretRef:
                                    nullable: true
                                    properties:
                                      name: {nullable: true, type: string}
                                      optional: {nullable: true, type: boolean}
                                    type: object
                                type: object
                              nullable: true
                              type: array
                            image: {nullable: true, type: string}
                            imagePullPolicy:
                              enum: ['', Always, IfNotPresent, Never]
                              nullable: true
                              type: string
                            lifecycle:
                              nullable: true
                              properties:
                                postStart:
                                  nullable: true
                                  properties:
                                    exec: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                    httpGet: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                    sleep: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                    tcpSocket: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                  type: object
                                preStop:
                                  nullable: true
                                  properties:
                                    exec: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                    httpGet: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                    sleep: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                    tcpSocket: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                  type: object
                                stopSignal: {nullable: true, type: string}
                              type: object
                            livenessProbe:
                              nullable: true
                              properties:
                                exec: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                failureThreshold: {nullable: true, type: integer}
                                grpc: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                httpGet: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                initialDelaySeconds: {nullable: true, type: integer}
                                periodSeconds: {nullable: true, type: integer}
                                successThreshold: {nullable: true, type: integer}
                                tcpSocket: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                terminationGracePeriodSeconds: {nullable: true, type: integer}
                                timeoutSeconds: {nullable: true, type: integer}
                              type: object
                              x-kubernetes-validations:
                              - {message: 'must not be set: a side task is frozen between bubbles, so the probe
                                  would kill it', rule: 'false'}
                            name: {nullable: true, type: string}
                            ports:
                              items:
                                properties:
                                  containerPort: {nullable: true, type: integer}
                                  hostIP: {nullable: true, type: string}
                                  hostPort: {nullable: true, type: integer}
                                  name: {nullable: true, type: string}
                                  protocol: {nullable: true, type: string}
                                type: object
                              nullable: true
                              type: array
                            readinessProbe:
                              nullable: true
                              properties:
                                exec: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                failureThreshold: {nullable: true, type: integer}
                                grpc: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                httpGet: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                initialDelaySeconds: {nullable: true, type: integer}
                                periodSeconds: {nullable: true, type: integer}
                                successThreshold: {nullable: true, type: integer}
                                tcpSocket: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                terminationGracePeriodSeconds: {nullable: true, type: integer}
                                timeoutSeconds: {nullable: true, type: integer}
                              type: object
                            resizePolicy: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                            resources:
                              nullable: true
                              properties:
                                claims:
                                  items:
                                    properties:
                                      name: {nullable: true, type: string}
                                      request: {nullable: true, type: string}
                                    type: object
                                  nullable: true
                                  type: array
                                limits:
                                  nullable: true
                                  properties:
                                    cpu: {pattern: '^[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$',
                                      x-kubernetes-preserve-unknown-fields: true}
                                    memory:
                                      maxLength: 64
                                      x-kubernetes-int-or-string: true
                                      x-kubernetes-validations:
                                      - {message: 'must be an amount such as 4Gi, 4G or 512Mi; no unit ends in B',
                                        rule: type(self) == int || isQuantity(self)}
                                    ephemeral-storage:
                                      maxLength: 64
                                      x-kubernetes-int-or-string: true
                                      x-kubernetes-validations:
                                      - {message: 'must be an amount such as 4Gi, 4G or 512Mi; no unit ends in B',
                                        rule: type(self) == int || isQuantity(self)}
                                    nvidia.com/gpu:
                                      x-kubernetes-int-or-string: true
                                      x-kubernetes-validations:
                                      - {message: 'must not be set: a side task is given its trainer''s GPU; use
                                          spec.gpuMemory, or spec.fallback', rule: 'false'}
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                requests:
                                  nullable: true
                                  properties:
                                    cpu: {pattern: '^[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$',
                                      x-kubernetes-preserve-unknown-fields: true}
                                    memory:
                                      maxLength: 64
                                      x-kubernetes-int-or-string: true
                                      x-kubernetes-validations:
                                      - {message: 'must be an amount such as 4Gi, 4G or 512Mi; no unit ends in B',
                                        rule: type(self) == int || isQuantity(self)}
                                    ephemeral-storage:
                                      maxLength: 64
                                      x-kubernetes-int-or-string: true
                                      x-kubernetes-validations:
                                      - {message: 'must be an amount such as 4Gi, 4G or 512Mi; no unit ends in B',
                                        rule: type(self) == int || isQuantity(self)}
                                    nvidia.com/gpu:
                                      x-kubernetes-int-or-string: true
                                      x-kubernetes-validations:
                                      - {message: 'must not be set: a side task is given its trainer''s GPU; use
                                          spec.gpuMemory, or spec.fallback', rule: 'false'}
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                              type: object
                            restartPolicy: {nullable: true, type: string}
                            restartPolicyRules: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                            securityContext:
                              nullable: true
                              properties:
                                allowPrivilegeEscalation: {nullable: true, type: boolean}
                                appArmorProfile:
                                  nullable: true
                                  properties:
                                    localhostProfile: {nullable: true, type: string}
                                    type: {nullable: true, type: string}
                                  type: object
                                capabilities:
                                  nullable: true
                                  properties:
                                    add:
                                      items: {type: string}
                                      nullable: true
                                      type: array
                                    drop:
                                      items: {type: string}
                                      nullable: true
                                      type: array
                                  type: object
                                privileged: {nullable: true, type: boolean}
                                procMount: {nullable: true, type: string}
                                readOnlyRootFilesystem: {nullable: true, type: boolean}
                                runAsGroup: {nullable: true, type: integer}
                                runAsNonRoot: {nullable: true, type: boolean}
                                runAsUser: {nullable: true, type: integer}
                                seLinuxOptions: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                seccompProfile:
                                  nullable: true
                                  properties:
                                    localhostProfile: {nullable: true, type: string}
                                    type: {nullable: true, type: string}
                                  type: object
                                windowsOptions: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                              type: object
                            startupProbe:
                              nullable: true
                              properties:
                                exec: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                failureThreshold: {nullable: true, type: integer}
                                grpc: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                httpGet: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                initialDelaySeconds: {nullable: true, type: integer}
                                periodSeconds: {nullable: true, type: integer}
                                successThreshold: {nullable: true, type: integer}
                                tcpSocket: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                terminationGracePeriodSeconds: {nullable: true, type: integer}
                                timeoutSeconds: {nullable: true, type: integer}
                              type: object
                              x-kubernetes-validations:
                              - {message: 'must not be set: a side task is frozen between bubbles, so the probe
                                  would kill it', rule: 'false'}
                            stdin: {nullable: true, type: boolean}
                            stdinOnce: {nullable: true, type: boolean}
                            terminationMessagePath: {nullable: true, type: string}
                            terminationMessagePolicy: {nullable: true, type: string}
                            tty: {nullable: true, type: boolean}
                            volumeDevices: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                            volumeMounts:
                              items:
                                properties:
                                  bindMountOptions: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                  mountPath: {nullable: true, type: string}
                                  mountPropagation: {nullable: true, type: string}
                                  name: {nullable: true, type: string}
                                  readOnly: {nullable: true, type: boolean}
                                  recursiveReadOnly: {nullable: true, type: string}
                                  subPath: {nullable: true, type: string}
                                  subPathExpr: {nullable: true, type: string}
                                required: [name, mountPath]
                                type: object
                              nullable: true
                              type: array
                            workingDir: {nullable: true, type: string}
                          required: [name]
                          type: object
                        maxItems: 32
                        minItems: 1
                        type: array
                      initContainers:
                        items:
                          properties:
                            args:
                              items: {type: string}
                              nullable: true
                              type: array
                            command:
                              items: {type: string}
                              nullable: true
                              type: array
                            env:
                              items:
                                properties:
                                  name:
                                    maxLength: 256
                                    nullable: true
                                    type: string
                                    x-kubernetes-validations:
                                    - {message: 'must not start with NVIDIA_, CUDA_MPS_, CUDA_INJECTION, FREERIDE_:
                                        FreeRide sets these to keep a side task on its device and within its quota',
                                      rule: '!self.startsWith(''NVIDIA_'') && !self.startsWith(''CUDA_MPS_'') &&
                                        !self.startsWith(''CUDA_INJECTION'') && !self.startsWith(''FREERIDE_'')'}
                                  value: {nullable: true, type: string}
                                  valueFrom:
                                    nullable: true
                                    properties:
                                      configMapKeyRef:
                                        nullable: true
                                        properties:
                                          key: {nullable: true, type: string}
                                          name: {nullable: true, type: string}
                                          optional: {nullable: true, type: boolean}
                                        type: object
                                      fieldRef:
                                        nullable: true
                                        properties:
                                          apiVersion: {nullable: true, type: string}
                                          fieldPath: {nullable: true, type: string}
                                        type: object
                                      fileKeyRef: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                      resourceFieldRef: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                      secretKeyRef:
                                        nullable: true
                                        properties:
                                          key: {nullable: true, type: string}
                                          name: {nullable: true, type: string}
                                          optional: {nullable: true, type: boolean}
                                        type: object
                                    type: object
                                required: [name]
                                type: object
                              maxItems: 512
                              nullable: true
                              type: array
                            envFrom:
                              items:
                                properties:
                                  configMapRef:
                                    nullable: true
                                    properties:
                                      name: {nullable: true, type: string}
                                      optional: {nullable: true, type: boolean}
                                    type: object
                                  prefix: {nullable: true, type: string}
                                  secretRef:
                                    nullable: true
                                    properties:
                                      name: {nullable: true, type: string}
                                      optional: {nullable: true, type: boolean}
                                    type: object
                                type: object
                              nullable: true
                              type: array
                            image: {nullable: true, type: string}
                            imagePullPolicy:
                              enum: ['', Always, IfNotPresent, Never]
                              nullable: true
                              type: string
                            lifecycle:
                              nullable: true
                              properties:
                                postStart:
                                  nullable: true
                                  properties:
                                    exec: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                    httpGet: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                    sleep: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                    tcpSocket: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                  type: object
                                preStop:
                                  nullable: true
                                  properties:
                                    exec: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                    httpGet: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                    sleep: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                    tcpSocket: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                  type: object
                                stopSignal: {nullable: true, type: string}
                              type: object
                            livenessProbe:
                              nullable: true
                              properties:
                                exec: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                failureThreshold: {nullable: true, type: integer}
                                grpc: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                httpGet: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                initialDelaySeconds: {nullable: true, type: integer}
                                periodSeconds: {nullable: true, type: integer}
                                successThreshold: {nullable: true, type: integer}
                                tcpSocket: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                terminationGracePeriodSeconds: {nullable: true, type: integer}
                                timeoutSeconds: {nullable: true, type: integer}
                              type: object
                              x-kubernetes-validations:
                              - {message: 'must not be set: a side task is frozen between bubbles, so the probe
                                  would kill it', rule: 'false'}
                            name: {nullable: true, type: string}
                            ports:
                              items:
                                properties:
                                  containerPort: {nullable: true, type: integer}
                                  hostIP: {nullable: true, type: string}
                                  hostPort: {nullable: true, type: integer}
                                  name: {nullable: true, type: string}
                                  protocol: {nullable: true, type: string}
                                type: object
                              nullable: true
                              type: array
                            readinessProbe:
                              nullable: true
                              properties:
                                exec: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                failureThreshold: {nullable: true, type: integer}
                                grpc: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                httpGet: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                initialDelaySeconds: {nullable: true, type: integer}
                                periodSeconds: {nullable: true, type: integer}
                                successThreshold: {nullable: true, type: integer}
                                tcpSocket: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                terminationGracePeriodSeconds: {nullable: true, type: integer}
                                timeoutSeconds: {nullable: true, type: integer}
                              type: object
                            resizePolicy: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                            resources:
                              nullable: true
                              properties:
                                claims:
                                  items:
                                    properties:
                                      name: {nullable: true, type: string}
                                      request: {nullable: true, type: string}
                                    type: object
                                  nullable: true
                                  type: array
                                limits:
                                  nullable: true
                                  properties:
                                    cpu: {pattern: '^[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$',
                                      x-kubernetes-preserve-unknown-fields: true}
                                    memory:
                                      maxLength: 64
                                      x-kubernetes-int-or-string: true
                                      x-kubernetes-validations:
                                      - {message: 'must be an amount such as 4Gi, 4G or 512Mi; no unit ends in B',
                                        rule: type(self) == int || isQuantity(self)}
                                    ephemeral-storage:
                                      maxLength: 64
                                      x-kubernetes-int-or-string: true
                                      x-kubernetes-validations:
                                      - {message: 'must be an amount such as 4Gi, 4G or 512Mi; no unit ends in B',
                                        rule: type(self) == int || isQuantity(self)}
                                    nvidia.com/gpu:
                                      x-kubernetes-int-or-string: true
                                      x-kubernetes-validations:
                                      - {message: 'must not be set: a side task is given its trainer''s GPU; use
                                          spec.gpuMemory, or spec.fallback', rule: 'false'}
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                requests:
                                  nullable: true
                                  properties:
                                    cpu: {pattern: '^[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$',
                                      x-kubernetes-preserve-unknown-fields: true}
                                    memory:
                                      maxLength: 64
                                      x-kubernetes-int-or-string: true
                                      x-kubernetes-validations:
                                      - {message: 'must be an amount such as 4Gi, 4G or 512Mi; no unit ends in B',
                                        rule: type(self) == int || isQuantity(self)}
                                    ephemeral-storage:
                                      maxLength: 64
                                      x-kubernetes-int-or-string: true
                                      x-kubernetes-validations:
                                      - {message: 'must be an amount such as 4Gi, 4G or 512Mi; no unit ends in B',
                                        rule: type(self) == int || isQuantity(self)}
                                    nvidia.com/gpu:
                                      x-kubernetes-int-or-string: true
                                      x-kubernetes-validations:
                                      - {message: 'must not be set: a side task is given its trainer''s GPU; use
                                          spec.gpuMemory, or spec.fallback', rule: 'false'}
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                              type: object
                            restartPolicy: {nullable: true, type: string}
                            restartPolicyRules: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                            securityContext:
                              nullable: true
                              properties:
                                allowPrivilegeEscalation: {nullable: true, type: boolean}
                                appArmorProfile:
                                  nullable: true
                                  properties:
                                    localhostProfile: {nullable: true, type: string}
                                    type: {nullable: true, type: string}
                                  type: object
                                capabilities:
                                  nullable: true
                                  properties:
                                    add:
                                      items: {type: string}
                                      nullable: true
                                      type: array
                                    drop:
                                      items: {type: string}
                                      nullable: true
                                      type: array
                                  type: object
                                privileged: {nullable: true, type: boolean}
                                procMount: {nullable: true, type: string}
                                readOnlyRootFilesystem: {nullable: true, type: boolean}
                                runAsGroup: {nullable: true, type: integer}
                                runAsNonRoot: {nullable: true, type: boolean}
                                runAsUser: {nullable: true, type: integer}
                                seLinuxOptions: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                seccompProfile:
                                  nullable: true
                                  properties:
                                    localhostProfile: {nullable: true, type: string}
                                    type: {nullable: true, type: string}
                                  type: object
                                windowsOptions: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                              type: object
                            startupProbe:
                              nullable: true
                              properties:
                                exec: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                failureThreshold: {nullable: true, type: integer}
                                grpc: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                httpGet: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                initialDelaySeconds: {nullable: true, type: integer}
                                periodSeconds: {nullable: true, type: integer}
                                successThreshold: {nullable: true, type: integer}
                                tcpSocket: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                terminationGracePeriodSeconds: {nullable: true, type: integer}
                                timeoutSeconds: {nullable: true, type: integer}
                              type: object
                              x-kubernetes-validations:
                              - {message: 'must not be set: a side task is frozen between bubbles, so the probe
                                  would kill it', rule: 'false'}
                            stdin: {nullable: true, type: boolean}
                            stdinOnce: {nullable: true, type: boolean}
                            terminationMessagePath: {nullable: true, type: string}
                            terminationMessagePolicy: {nullable: true, type: string}
                            tty: {nullable: true, type: boolean}
                            volumeDevices: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                            volumeMounts:
                              items:
                                properties:
                                  bindMountOptions: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                                  mountPath: {nullable: true, type: string}
                                  mountPropagation: {nullable: true, type: string}
                                  name: {nullable: true, type: string}
                                  readOnly: {nullable: true, type: boolean}
                                  recursiveReadOnly: {nullable: true, type: string}
                                  subPath: {nullable: true, type: string}
                                  subPathExpr: {nullable: true, type: string}
                                required: [name, mountPath]
                                type: object
                              nullable: true
                              type: array
                            workingDir: {nullable: true, type: string}
                          required: [name]
                          type: object
                        maxItems: 32
                        type: array
                    required: [containers]
                    type: object
                required: [spec]
                type: object
              completions: {default: 1, description: How many indexes must each succeed once. A pod finds its own
                  in `JOB_COMPLETION_INDEX`. Immutable., maximum: 100000, minimum: 1, type: integer}
              parallelism: {default: 1, description: The most pods at a time., maximum: 1024, minimum: 1, type: integer}
              gpuMemory:
                maxLength: 32
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - {message: 'must be an amount of memory from 1Mi to 1Pi, such as 4Gi, 1.5Gi, 4G or 512Mi (m means
                    thousandths of a byte, and no unit ends in B)', rule: 'type(self) == int ? self >= 1048576 &&
                    self <= 1125899906842624 : self.matches(''^[0-9]{1,16}([.][0-9]{1,9})?([KMGT]i|[kMGT]|[eE][+]?[0-9]{1,2})?$'')
                    && quantity(self).compareTo(quantity(''1048576'')) >= 0 && quantity(self).compareTo(quantity(''1125899906842624''))
                    <= 0'}
                description: Each pod's quota of device memory; profiled when absent. A raise may need no restart.
              gpuThreadPercent: {default: 100, description: Each pod's quota of the GPU's threads. An edit checkpoints
                  and restarts the pods., maximum: 100, minimum: 1, type: integer}
              priority: {default: 0, description: 'Among side tasks, higher goes first, and evicts lower when memory
                  requires. The chart caps it.', maximum: 1000000, minimum: -1000000, type: integer}
              jobSelector:
                properties:
                  matchLabels:
                    additionalProperties: {type: string}
                    description: Labels that must all be present, with these values.
                    type: object
                  matchExpressions:
                    description: Requirements that must all hold.
                    items:
                      properties:
                        key: {description: The label's name., type: string}
                        operator:
                          description: How the label relates to `values`.
                          enum: [In, NotIn, Exists, DoesNotExist]
                          type: string
                        values:
                          description: For `In` and `NotIn`.
                          items: {type: string}
                          type: array
                      required: [key, operator]
                      type: object
                      x-kubernetes-validations:
                      - {fieldPath: .values, message: In and NotIn need values; Exists and DoesNotExist take none,
                        rule: '(self.operator in [''In'', ''NotIn'']) == (has(self.values) && size(self.values)
                          > 0)'}
                    maxItems: 64
                    type: array
                type: object
                description: The labels of the jobs that it may run in. By default, all that allow it.
              pauseTimeout:
                default: 500ms
                description: How long it may go on using the device after a bubble ends, before eviction. Edits
                  bind new pods.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - {message: 'must be a duration from 1ms to 1m, written like 500ms, 30s or 5m', rule: 'self.matches(''^([0-9]{1,6}([.][0-9]{1,9})?(us|ms|s|m|h)){1,4}$'')
                    && duration(self) >= duration(''1ms'') && duration(self) <= duration(''1m'')'}
              suspendMode:
                description: Between bubbles, `Pod` freezes the container and `GPU` holds only GPU work. Edits bind
                  new pods.
                enum: [Pod, GPU]
                type: string
                default: Pod
              parking:
                description: '`Auto` adds `gpuMemory` to the pod''s host memory, to be parked in. Edits bind new
                  pods.'
                enum: [Auto, Never]
                type: string
                default: Auto
              checkpoint:
                properties:
                  path: {description: A folder on a volume of the first container. `FREERIDE_CHECKPOINT_DIR` is
                      `PATH/NAME/INDEX`., maxLength: 1024, pattern: ^/, type: string}
                  interval:
                    default: 5m
                    description: How often to save, besides before an eviction.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - {message: 'must be a duration from 1ms to 168h, written like 500ms, 30s or 5m', rule: 'self.matches(''^([0-9]{1,6}([.][0-9]{1,9})?(us|ms|s|m|h)){1,4}$'')
                        && duration(self) >= duration(''1ms'') && duration(self) <= duration(''168h'')'}
                  grace:
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - {message: 'must be a duration from 1s to 1h, written like 500ms, 30s or 5m', rule: 'self.matches(''^([0-9]{1,6}([.][0-9]{1,9})?(us|ms|s|m|h)){1,4}$'')
                        && duration(self) >= duration(''1s'') && duration(self) <= duration(''1h'')'}
                    description: How long it has to save when evicted, up to the chart's cap. By default 2/3 of
                      its grace period.
                  resumeChanged: {default: false, description: 'Resume from the unfinished checkpoints of an earlier
                      task of this name, though that one differed.', type: boolean}
                required: [path]
                type: object
                description: Without it, an evicted task starts over. Its `path` is immutable; a new `interval`
                  restarts pods.
              fallback:
                properties:
                  maxWait:
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - {message: 'must be a duration from 0s to 8760h, written like 500ms, 30s or 5m', rule: 'self.matches(''^([0-9]{1,6}([.][0-9]{1,9})?(us|ms|s|m|h)){1,4}$'')
                        && duration(self) >= duration(''0s'') && duration(self) <= duration(''8760h'')'}
                    description: How long it waits for bubbles before it takes a device.
                  finishWithin:
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - {message: 'must be a duration from 1s to 8760h, written like 500ms, 30s or 5m', rule: 'self.matches(''^([0-9]{1,6}([.][0-9]{1,9})?(us|ms|s|m|h)){1,4}$'')
                        && duration(self) >= duration(''1s'') && duration(self) <= duration(''8760h'')'}
                    description: It is to be complete this long after its creation. A late task goes on.
                  finishBy: {format: date-time, type: string, description: 'It is to be complete by this time, such
                      as `2030-01-31T08:00:00Z`. Of the two, the earlier holds.'}
                  runTime:
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - {message: 'must be a duration from 1s to 8760h, written like 500ms, 30s or 5m', rule: 'self.matches(''^([0-9]{1,6}([.][0-9]{1,9})?(us|ms|s|m|h)){1,4}$'')
                        && duration(self) >= duration(''1s'') && duration(self) <= duration(''8760h'')'}
                    description: How long one index takes on a device of its own. It stands in until that has been
                      measured.
                type: object
                x-kubernetes-validations:
                - {message: 'set maxWait, finishWithin or finishBy, to say when a device of its own is needed',
                  rule: has(self.maxWait) || has(self.finishWithin) || has(self.finishBy)}
                description: When to go on with a device of its own, as an ordinary pod. Without it, only bubbles
                  are used.
              suspend: {default: false, description: 'Checkpoints and deletes the pods, until it is `false` again.',
                type: boolean}
              backoffLimit: {maximum: 1000000, minimum: 0, type: integer, description: 'How many failed pods are
                  tried again, over all indexes: by default 3, or any number with

                  `backoffLimitPerIndex`. Evictions that it did not cause are free.'}
              backoffLimitPerIndex: {maximum: 1000000, minimum: 0, type: integer, description: 'How often one index
                  is tried again. It is then given up, and the others go on.'}
              maxFailedIndexes: {maximum: 100000, minimum: 0, type: integer, description: 'With more indexes given
                  up than this, the task fails at once. Otherwise it fails after the last.'}
              activeDeadlineSeconds: {maximum: 2147483647, minimum: 1, type: integer, description: The task fails
                  this long after its first placement.}
              ttlSecondsAfterFinished: {maximum: 2147483647, minimum: 0, type: integer, description: The task is
                  deleted this long after it completes or fails.}
            required: [template]
            type: object
            x-kubernetes-validations:
            - {fieldPath: .completions, message: is immutable; delete the resource and create it again, rule: 'has(self.completions)
                ? has(oldSelf.completions) && self.completions == oldSelf.completions : !has(oldSelf.completions)'}
            - {fieldPath: .checkpoint, message: its path is immutable; delete the resource and create it again,
              rule: 'has(self.checkpoint) ? has(oldSelf.checkpoint) && self.checkpoint.path == oldSelf.checkpoint.path
                : !has(oldSelf.checkpoint)'}
            - {fieldPath: .maxFailedIndexes, message: 'needs backoffLimitPerIndex, without which no index is given
                up', rule: '!has(self.maxFailedIndexes) || has(self.backoffLimitPerIndex)'}
          status:
            properties:
              phase: {type: string, description: '`Pending`, `Running`, `Restarting` (jobs only), `Suspended`, `Complete`
                  or `Failed`.'}
              observedGeneration: {description: The generation of the spec that this status describes., type: integer}
              conditions:
                description: See [troubleshooting](troubleshooting.md) for every type and reason.
                items:
                  properties:
                    type: {description: What the condition is about., type: string}
                    status:
                      description: Whether it holds.
                      enum: ['True', 'False', Unknown]
                      type: string
                    reason: {description: 'Why, in one word.', type: string}
                    message: {description: 'Why, in plain words.', type: string}
                    observedGeneration: {description: The generation of the spec that it describes., type: integer}
                    lastTransitionTime: {description: When `status` last changed., format: date-time, type: string}
                  required: [type, status, reason, message, observedGeneration, lastTransitionTime]
                  type: object
                type: array
                x-kubernetes-list-map-keys: [type]
                x-kubernetes-list-type: map
              startTime: {format: date-time, type: string, description: 'The first start, from which `activeDeadlineSeconds`
                  counts.'}
              completionTime: {format: date-time, type: string, description: When it completed or failed.}
              completed: {type: string, description: 'Indexes that have succeeded out of all, such as `2/6`.'}
              completedIndexes: {description: 'Which, such as `0-2,5`.', type: string}
              failedIndexes: {description: 'Those that were given up, after `backoffLimitPerIndex`.', type: string}
              progressPercent: {type: integer, description: 'How much is done, from the loops'' lengths and the
                  indexes that have ended. Absent if unknown.'}
              timeLeftSeconds: {type: integer, description: 'Until it is complete. Absent while it waits, and until
                  its pace is known.'}
              timeLeft: {type: string, description: 'The same for people, such as `4m10s`.'}
              finishBy: {format: date-time, type: string, description: When `spec.fallback` wants it complete.}
              waitingSince: {format: date-time, type: string, description: 'Since when an index has been without
                  bubbles, in a task with `spec.fallback`.'}
              freeSeconds: {description: Bubble time in which its pods have worked., type: number}
              paidSeconds: {description: Time for which its pods have held devices of their own., type: number}
              endedFreeSeconds: {description: The part of `freeSeconds` that belongs to pods that have ended., type: number}
              endedPaidSeconds: {description: Likewise of `paidSeconds`., type: number}
              estimates:
                properties:
                  bubbleSeconds: {type: number, description: 'How long one index takes in bubbles, by the wall clock.'}
                  ownSeconds: {type: number, description: How long it takes on a device of its own.}
                  ownMeasured: {description: 'Whether that was measured on one, and not inferred from its work in
                      bubbles.', type: boolean}
                  startSeconds: {type: number, description: From a placement to the first step.}
                type: object
                description: What the time left and the fallback go by.
              revision: {description: A digest of the template and `checkpoint.interval`. Pods of another are restarted.,
                type: string}
              active: {description: Pods that are placed., type: integer}
              succeeded: {description: Indexes that have succeeded., type: integer}
              failed: {description: Failures that counted against `backoffLimit`., type: integer}
              evictions: {description: Pods that were evicted or lost., type: integer}
              attempts: {description: Placements made so far., type: integer}
              steps: {description: 'Steps done, over all indexes.', type: integer}
              completedSteps: {description: The part of `steps` that belongs to completed indexes., type: integer}
              stepsPerSecond: {description: 'Over all pods, by the wall clock.', type: number}
              placements:
                description: Where its pods are, and how far each has come.
                items:
                  description: One attempt at one index. The sidecar lets only the pod with this UID start, with
                    these settings.
                  properties:
                    state: {type: string, description: '`SUBMITTED`, `CREATED`, `PAUSED`, `RUNNING` or `STOPPED`.'}
                    interface: {type: string, description: '`Iterative` if the program calls the SDK, else `Imperative`.'}
                    gate: {type: string, description: 'The finest layer that pauses it: `LaunchGate`, `StepGate`
                        or `Freezer`.'}
                    message: {description: 'Anything amiss, such as a launch gate that did not load.', type: string}
                    steps: {description: 'Steps done, those before the checkpoint that it resumed from included.',
                      type: integer}
                    totalSteps: {description: 'The length of its loop, or 0 if that is not known.', type: integer}
                    checkpointedSteps: {description: Steps that its latest checkpoint holds., type: integer}
                    start: {type: string, description: 'Where it began, if it found a checkpoint: from it (`RESUMED`,
                        `RESUMED_CHANGED`, `RESUMED_UNOWNED`), or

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
                    index: {description: Its `JOB_COMPLETION_INDEX`., type: integer}
                    pod: {description: 'The pod''s name, unique to this attempt.', type: string}
                    podUID: {type: string, description: 'The pod''s UID, once it has been created.'}
                    ownDevice: {description: 'It is an ordinary pod with a device of its own, and so has no `device`,
                        `job`, trainer or quota.', type: boolean}
                    node: {description: 'The trainer''s node, or the one that the scheduler has chosen.', type: string}
                    device: {description: 'A GPU''s UUID, or `cpu-CORE`.', type: string}
                    deviceIndex: {description: The pod requests `freeride.dev/gpu-INDEX`., type: integer}
                    job: {description: 'The job that it runs in, as `namespace/name`.', type: string}
                    trainerPodUID: {description: The pod that must hold the device., type: string}
                    stages:
                      description: The pipeline stages on the device.
                      items: {type: integer}
                      type: array
                    quotaBytes: {description: The device memory that it may use., type: integer}
                    hostBytes: {description: The host memory that its pod has to be parked in., type: integer}
                    threadPercent: {description: Its quota of the GPU's threads., type: integer}
                    priority: {description: '`spec.priority`, after the chart''s cap.', type: integer}
                    pauseTimeout: {description: As in the spec when it was placed., type: string}
                    suspendMode:
                      description: As in the spec when it was placed.
                      enum: [Pod, GPU]
                      type: string
                    profiling: {description: 'Whether the quota is a cap to be profiled under, and not a known need.',
                      type: boolean}
                    placedAt: {description: When it was placed., format: date-time, type: string}
                    startedAt: {format: date-time, type: string, description: When its pod was given a device of
                        its own.}
                    workedAt: {format: date-time, type: string, description: When it was last seen to have got further.}
                    revision: {description: '`status.revision` when it was placed.', type: string}
                    runtimeClass: {type: string, description: The runtime class that it has from a trainer.}
                    pace:
                      description: The operator's running sums of steps and seconds.
                      items: {type: number}
                      maxItems: 5
                      type: array
                    workPace:
                      description: The same, for the seconds in which it worked.
                      items: {type: number}
                      maxItems: 5
                      type: array
                    eviction:
                      properties:
                        reason: {type: string, description: 'Why, in one word; see [troubleshooting](troubleshooting.md#evictions).'}
                        message: {description: 'Why, in plain words.', type: string}
                      required: [reason]
                      type: object
                      description: Set while the pod is being evicted.
                    stoppedAt: {format: date-time, type: string, description: 'When its pod was seen to have stopped,
                        if its sidecar had yet to say what it saved.'}
                  required: [index, pod, node, device, deviceIndex, job, trainerPodUID, quotaBytes, placedAt]
                  type: object
                type: array
              lastPlacement:
                description: The placement that ended most recently.
                properties:
                  state: {type: string, description: '`SUBMITTED`, `CREATED`, `PAUSED`, `RUNNING` or `STOPPED`.'}
                  interface: {type: string, description: '`Iterative` if the program calls the SDK, else `Imperative`.'}
                  gate: {type: string, description: 'The finest layer that pauses it: `LaunchGate`, `StepGate` or
                      `Freezer`.'}
                  message: {description: 'Anything amiss, such as a launch gate that did not load.', type: string}
                  steps: {description: 'Steps done, those before the checkpoint that it resumed from included.',
                    type: integer}
                  totalSteps: {description: 'The length of its loop, or 0 if that is not known.', type: integer}
                  checkpointedSteps: {description: Steps that its latest checkpoint holds., type: integer}
                  start: {type: string, description: 'Where it began, if it found a checkpoint: from it (`RESUMED`,
                      `RESUMED_CHANGED`, `RESUMED_UNOWNED`), or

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
                  index: {description: Its `JOB_COMPLETION_INDEX`., type: integer}
                  pod: {description: 'The pod''s name, unique to this attempt.', type: string}
                  podUID: {type: string, description: 'The pod''s UID, once it has been created.'}
                  ownDevice: {description: 'It is an ordinary pod with a device of its own, and so has no `device`,
                      `job`, trainer or quota.', type: boolean}
                  node: {description: 'The trainer''s node, or the one that the scheduler has chosen.', type: string}
                  device: {description: 'A GPU''s UUID, or `cpu-CORE`.', type: string}
                  deviceIndex: {description: The pod requests `freeride.dev/gpu-INDEX`., type: integer}
                  job: {description: 'The job that it runs in, as `namespace/name`.', type: string}
                  trainerPodUID: {description: The pod that must hold the device., type: string}
                  stages:
                    description: The pipeline stages on the device.
                    items: {type: integer}
                    type: array
                  quotaBytes: {description: The device memory that it may use., type: integer}
                  hostBytes: {description: The host memory that its pod has to be parked in., type: integer}
                  threadPercent: {description: Its quota of the GPU's threads., type: integer}
                  priority: {description: '`spec.priority`, after the chart''s cap.', type: integer}
                  pauseTimeout: {description: As in the spec when it was placed., type: string}
                  suspendMode:
                    description: As in the spec when it was placed.
                    enum: [Pod, GPU]
                    type: string
                  profiling: {description: 'Whether the quota is a cap to be profiled under, and not a known need.',
                    type: boolean}
                  placedAt: {description: When it was placed., format: date-time, type: string}
                  startedAt: {format: date-time, type: string, description: When its pod was given a device of its
                      own.}
                  workedAt: {format: date-time, type: string, description: When it was last seen to have got further.}
                  revision: {description: '`status.revision` when it was placed.', type: string}
                  runtimeClass: {type: string, description: The runtime class that it has from a trainer.}
                  pace:
                    description: The operator's running sums of steps and seconds.
                    items: {type: number}
                    maxItems: 5
                    type: array
                  workPace:
                    description: The same, for the seconds in which it worked.
                    items: {type: number}
                    maxItems: 5
                    type: array
                  eviction:
                    properties:
                      reason: {type: string, description: 'Why, in one word; see [troubleshooting](troubleshooting.md#evictions).'}
                      message: {description: 'Why, in plain words.', type: string}
                    required: [reason]
                    type: object
                    description: Set while the pod is being evicted.
                  stoppedAt: {format: date-time, type: string, description: 'When its pod was seen to have stopped,
                      if its sidecar had yet to say what it saved.'}
                required: [index, pod, node, device, deviceIndex, job, trainerPodUID, quotaBytes, placedAt]
                type: object
              endedAttempts:
                description: The last 8 pods that failed or were evicted, oldest first.
                items:
                  properties:
                    index: {description: Its `JOB_COMPLETION_INDEX`., type: integer}
                    pod: {description: The pod's name., type: string}
                    reason: {description: Why it ended., type: string}
                    message: {description: The same in plain words., type: string}
                    endedAt: {description: When it was counted., format: date-time, type: string}
                    log: {description: 'The end of its main container''s log, in at most 2048 characters.', type: string}
                  required: [index, pod, reason, endedAt]
                  type: object
                type: array
              profile:
                properties:
                  peakMemoryBytes: {description: The most device memory that a pod has used., type: integer}
                  stepSeconds: {type: number, description: 'One step''s own time, for an Iterative task.'}
                  gate: {type: string, description: The finest layer that pauses it.}
                  quotaBytes: {type: integer, description: The quota that stands in for `gpuMemory`. Absent until
                      a pod has run long enough to tell.}
                  exceededBytes: {description: The largest quota that proved too small., type: integer}
                type: object
                description: What its pods were measured to need.
              retries:
                description: Unfinished indexes whose last pod failed or was evicted.
                items:
                  properties:
                    index: {description: 'An index that has been tried, and has not succeeded.', type: integer}
                    notBefore: {description: When it may be placed again., format: date-time, type: string}
                    reason: {description: Why its last pod ended., type: string}
                    message: {description: The same in plain words., type: string}
                    setbacks: {description: Attempts in a row that saved no progress. The delay doubles with each.,
                      type: integer}
                    evictions: {description: How many of those were evicted after they had started., type: integer}
                    failures: {description: Failures that counted against `backoffLimitPerIndex`., type: integer}
                    checkpointedSteps: {description: Steps that its latest checkpoint holds., type: integer}
                    totalSteps: {description: 'The length of its loop, or 0 if that is not known.', type: integer}
                  required: [index, notBefore, reason]
                  type: object
                type: array
              startFailure:
                properties:
                  reason: {description: 'Why a pod could not start, in one word.', type: string}
                  message: {description: The same in plain words., type: string}
                  node: {description: Where it was placed., type: string}
                  at: {description: When it was given up., format: date-time, type: string}
                required: [reason, message, node, at]
                type: object
                description: Set until a later pod starts or the spec is edited. Meanwhile it tries one pod at a
                  time.
              avoidedNodes:
                description: Nodes that placement passes over for now.
                items:
                  properties:
                    node: {description: A node on which a pod could not be scheduled., type: string}
                    until: {description: When it will be tried again., format: date-time, type: string}
                    message: {description: What the scheduler said., type: string}
                  required: [node, until, message]
                  type: object
                type: array
              unfitDevices:
                description: Where a pod was evicted as `CannotFit`. Placement passes over them until the spec is
                  edited.
                items:
                  properties:
                    device: {description: A device in whose bubbles a pod could not run., type: string}
                    trainerPodUID: {description: The pod that held it. Another trainer has other bubbles., type: string}
                    message: {description: What the sidecar said., type: string}
                  required: [device, trainerPodUID, message]
                  type: object
                type: array
              obstacles:
                description: 'While it waits: why, for up to 8 of the devices that come nearest to taking it.'
                items:
                  properties:
                    node: {description: The device's node., type: string}
                    device: {description: 'A GPU''s UUID, or `cpu-CORE`.', type: string}
                    job: {description: 'Its job, as `namespace/name`.', type: string}
                    reason: {description: 'Why the task is not placed there, in one word.', type: string}
                    message: {description: The same with the numbers., type: string}
                  required: [node, device, job, reason, message]
                  type: object
                type: array
            type: object
        required: [spec]
        type: object
        x-kubernetes-validations:
        - {message: 'metadata.name labels its pods: use at most 63 characters', rule: size(self.metadata.name) <=
            63}
