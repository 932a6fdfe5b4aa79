# Generated from crds/freeride_api by `python -m freeride_api.generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pipelinetrainingjobs.freeride.dev
  annotations: {helm.sh/resource-policy: keep}
spec:
  group: freeride.dev
  scope: Namespaced
  names:
    kind: PipelineTrainingJob
    listKind: PipelineTrainingJobList
    plural: pipelinetrainingjobs
    singular: pipelinetrainingjob
    shortNames: [ptj]
    categories: [freeride]
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - {name: Phase, type: string, jsonPath: .status.phase}
    - {name: Ready, type: string, jsonPath: .status.ready}
    - {name: Restarts, type: integer, jsonPath: .status.restarts}
    - {name: Harvest, type: string, jsonPath: '.status.conditions[?(@.type=="Harvesting")].reason'}
    - {name: Bubble%, type: integer, jsonPath: .status.bubblePercent}
    - {name: Slowdown%, type: number, jsonPath: .status.slowdownPercent}
    - {name: Tasks, type: integer, jsonPath: .status.sideTasks}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Running")].message', priority: 1}
    schema:
      openAPIV3Schema:
        description: A pipeline-parallel training run whose bubbles side tasks may use.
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
                      nodeName: {nullable: true, type: string}
                      nodeSelector:
                        additionalProperties: {type: string}
                        nullable: true
                        type: object
                      os: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                      overhead: {nullable: true, x-kubernetes-preserve-unknown-fields: true}
                      preemptionPolicy: {nullable: true, type: string}
                      priority: {nullable: true, type: integer}
                      priorityClassName: {nullable: true, type: string}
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
                                  name: {nullable: true, type: string}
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
                                  name: {nullable: true, type: string}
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
                description: Each worker's pod, in at most 128Ki of JSON. Its first container gets the devices.
                  Immutable.
              selector:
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
                description: 'In place of `template`: harvest this namespace''s pods with these labels, unchanged.
                  Immutable.'
              workers: {description: How many pods to run. Immutable., maximum: 2048, minimum: 1, type: integer}
              gpusPerWorker: {description: 'Devices, and torchrun processes, in each pod. Immutable.', maximum: 64,
                minimum: 1, type: integer}
              gpuClaim: {maxLength: 63, minLength: 1, type: string, description: The entry of the template's `resourceClaims`
                  that gives a pod its GPUs by DRA. Immutable.}
              harvest:
                properties:
                  enabled: {default: true, description: 'With `false`, bubbles are measured and nothing runs in
                      them.', type: boolean}
                  maxSlowdownPercent: {default: 1, description: 'The budget: the most that side tasks may slow a
                      stage or an iteration.', exclusiveMinimum: true, maximum: 100, type: number, minimum: 0}
                  waits:
                    description: '`All` harvests whenever a GPU is idle, by loading the observer into pods that
                      start from then on.'
                    enum: [Pipeline, All]
                    type: string
                    default: Pipeline
                  trainerMemory:
                    maxLength: 32
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - {message: 'must be an amount of memory from 1Mi to 1Pi, such as 4Gi, 1.5Gi, 4G or 512Mi (m
                        means thousandths of a byte, and no unit ends in B)', rule: 'type(self) == int ? self >=
                        1048576 && self <= 1125899906842624 : self.matches(''^[0-9]{1,16}([.][0-9]{1,9})?([KMGT]i|[kMGT]|[eE][+]?[0-9]{1,2})?$'')
                        && quantity(self).compareTo(quantity(''1048576'')) >= 0 && quantity(self).compareTo(quantity(''1125899906842624''))
                        <= 0'}
                    description: Device memory that is always left to the trainer. Set it if the trainer's use can
                      jump.
                  memoryHeadroom:
                    default: 2Gi
                    description: Device memory kept free above the trainer's peak.
                    maxLength: 32
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - {message: 'must be an amount of memory from 0 to 1Pi, such as 4Gi, 1.5Gi, 4G or 512Mi (m means
                        thousandths of a byte, and no unit ends in B)', rule: 'type(self) == int ? self >= 0 &&
                        self <= 1125899906842624 : self.matches(''^[0-9]{1,16}([.][0-9]{1,9})?([KMGT]i|[kMGT]|[eE][+]?[0-9]{1,2})?$'')
                        && quantity(self).compareTo(quantity(''0'')) >= 0 && quantity(self).compareTo(quantity(''1125899906842624''))
                        <= 0'}
                  lendMemory: {default: false, description: 'Lends what the trainer frees for a long wait to tasks
                      that can be parked. Needs `waits: All`.', type: boolean}
                  sharing:
                    description: '`Shared` joins the trainer to MPS: yield may rise, but side tasks'' GPU faults
                      reach it. Immutable.'
                    enum: [Isolated, Shared]
                    type: string
                    default: Isolated
                  allowNamespaces:
                    description: Other namespaces whose side tasks may run in this job. Its own always may.
                    items: {maxLength: 63, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$', type: string}
                    maxItems: 1024
                    type: array
                  ownNamespaceFirst: {default: false, description: 'Side tasks of the job''s namespace outrank all
                      others here, whatever their priority.', type: boolean}
                type: object
                x-kubernetes-validations:
                - {fieldPath: .sharing, message: is immutable; delete the resource and create it again, rule: 'has(self.sharing)
                    ? has(oldSelf.sharing) && self.sharing == oldSelf.sharing : !has(oldSelf.sharing)'}
                - {fieldPath: .lendMemory, message: 'needs waits: All, since only the observer can get the trainer
                    its memory back in time', rule: '!has(self.lendMemory) || !self.lendMemory || self.waits ==
                    ''All'''}
                default: {}
                description: What side tasks may take. Edits apply at once, and leave the pods alone.
              suspend: {default: false, description: Deletes the pods until it is `false` again., type: boolean}
              maxRestarts: {description: How often all workers are started again after one fails. Drains and preemptions
                  do not count., maximum: 1000000, minimum: 0, type: integer}
              activeDeadlineSeconds: {maximum: 2147483647, minimum: 1, type: integer, description: The job fails
                  this long after its first start.}
              ttlSecondsAfterFinished: {maximum: 2147483647, minimum: 0, type: integer, description: The job is
                  deleted this long after it completes or fails.}
            type: object
            x-kubernetes-validations:
            - {message: set exactly one of template (to run the pods) and selector (to harvest others' pods), rule: has(self.template)
                != has(self.selector)}
            - {fieldPath: .workers, message: 'needs template: the pods that a selector matches are run by their
                owner', rule: '!has(self.selector) || !has(self.workers)'}
            - {fieldPath: .gpusPerWorker, message: 'needs template: the pods that a selector matches are run by
                their owner', rule: '!has(self.selector) || !has(self.gpusPerWorker)'}
            - {fieldPath: .gpuClaim, message: 'needs template: the pods that a selector matches are run by their
                owner', rule: '!has(self.selector) || !has(self.gpuClaim)'}
            - {fieldPath: .maxRestarts, message: 'needs template: the pods that a selector matches are run by their
                owner', rule: '!has(self.selector) || !has(self.maxRestarts)'}
            - {fieldPath: .activeDeadlineSeconds, message: 'needs template: the pods that a selector matches are
                run by their owner', rule: '!has(self.selector) || !has(self.activeDeadlineSeconds)'}
            - {fieldPath: .ttlSecondsAfterFinished, message: 'needs template: the pods that a selector matches are
                run by their owner', rule: '!has(self.selector) || !has(self.ttlSecondsAfterFinished)'}
            - {fieldPath: .suspend, message: 'needs template: the pods that a selector matches are run by their
                owner', rule: '!has(self.selector) || !self.suspend'}
            - {fieldPath: .harvest.sharing, message: 'Shared needs template: the pods that a selector matches are
                run by their owner', rule: '!has(self.selector) || self.harvest.sharing != ''Shared'''}
            - {fieldPath: .template, message: is immutable; delete the resource and create it again, rule: 'has(self.template)
                ? has(oldSelf.template) && self.template == oldSelf.template : !has(oldSelf.template)'}
            - {fieldPath: .selector, message: is immutable; delete the resource and create it again, rule: 'has(self.selector)
                ? has(oldSelf.selector) && self.selector == oldSelf.selector : !has(oldSelf.selector)'}
            - {fieldPath: .workers, message: is immutable; delete the resource and create it again, rule: 'has(self.workers)
                ? has(oldSelf.workers) && self.workers == oldSelf.workers : !has(oldSelf.workers)'}
            - {fieldPath: .gpusPerWorker, message: is immutable; delete the resource and create it again, rule: 'has(self.gpusPerWorker)
                ? has(oldSelf.gpusPerWorker) && self.gpusPerWorker == oldSelf.gpusPerWorker : !has(oldSelf.gpusPerWorker)'}
            - {fieldPath: .gpuClaim, message: is immutable; delete the resource and create it again, rule: 'has(self.gpuClaim)
                ? has(oldSelf.gpuClaim) && self.gpuClaim == oldSelf.gpuClaim : !has(oldSelf.gpuClaim)'}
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
              ready: {type: string, description: 'Running pods out of all, such as `3/4`.'}
              restarts: {description: Restarts that counted against `maxRestarts`., type: integer}
              attempt: {description: 'Rises whenever the pods are replaced, on suspension too.', type: integer}
              workers:
                description: The pods of this attempt. Empty for a selector job.
                items:
                  properties:
                    index: {description: Its node rank., type: integer}
                    pod: {description: Its pod's name., type: string}
                    phase: {type: string, description: That pod's phase when last seen.}
                    node: {type: string, description: That pod's node.}
                    linked: {description: '`false` once it has been recreated without `freeride.dev/link`, which
                        had kept it from running.', type: boolean}
                  required: [index, pod]
                  type: object
                type: array
              bubblePercent: {type: integer, description: The mean share of bubbles over the devices.}
              slowdownPercent: {type: number, description: The worst stage's slowdown.}
              sideTasks: {description: Side pods placed on this job's devices., type: integer}
              stages:
                description: One entry per device, for the first 256.
                items:
                  properties:
                    stages:
                      description: The pipeline stages on this device.
                      items: {type: integer}
                      type: array
                    pod: {description: The trainer pod., type: string}
                    node: {description: Its node., type: string}
                    device: {description: 'A GPU''s UUID, or `cpu-CORE`.', type: string}
                    state: {type: string, description: As in the HarvestNode.}
                    bubbles:
                      description: The longest bubbles of one iteration, and the `idle` waits.
                      items:
                        properties:
                          kind: {description: What the trainer waits for; `idle` if only the observer sees the wait.,
                            type: string}
                          seconds: {description: Its usual length., type: number}
                          share: {description: Its fraction of the trainer's time., type: number}
                        required: [kind, seconds, share]
                        type: object
                      type: array
                    bubbleShare: {description: The fraction of the trainer's time that all bubbles take., type: number}
                    offeredBytes: {description: Memory for all side tasks together., type: integer}
                    freeBytes: {description: What is left of that after their quotas., type: integer}
                    sideTasks: {description: How many are placed here., type: integer}
                    slowdown: {type: number, description: 'The measured rise in compute time, as a fraction.'}
                  required: [pod, node, device, state]
                  type: object
                type: array
              savings:
                properties:
                  timeIncrease: {type: number, description: 'I: the rise in iteration time, as a fraction; absent
                      while side work''s cost cannot be measured.'}
                  costSaving: {type: number, description: 'S, as a fraction, at the prices below. It takes a harvested
                      second for one on a device of its own.'}
                  trainingPricePerHour: {description: The price of one training device., type: number}
                  sidePricePerHour: {description: The price of the device that side work would otherwise rent.,
                    type: number}
                  bubbleSeconds: {description: 'Bubble time on all devices, since the present pods started.', type: number}
                  harvestedSeconds: {description: How much of it side tasks used., type: number}
                  unharvestedSeconds:
                    additionalProperties: {type: number}
                    description: 'The rest, by cause: `too_short`, `no_task` and `overhead`.'
                    type: object
                  overheadSeconds:
                    additionalProperties: {type: number}
                    description: 'The overhead, by part: `rest`, `ration`, `margin`, `ungated` and `unused`.'
                    type: object
                  wakeUpDelaySeconds: {description: Time by which side work made the trainers late as their waits
                      ended., type: number}
                required: [trainingPricePerHour, sidePricePerHour]
                type: object
                description: What harvesting has cost and saved.
            type: object
        required: [spec]
        type: object
        x-kubernetes-validations:
        - {message: 'metadata.name also names a Service and hosts: it must start with a letter and have at most
            58 lower-case letters, digits and hyphens, with no dots', rule: 'self.metadata.name.matches(''^[a-z]([-a-z0-9]{0,56}[a-z0-9])?$'')'}
